{{/* What the admission policies share. */}}

{{/* Takes (list $ name action). A binding, and the start of its policy up to `spec`. */}}
{{- define "fissile.policy" -}}
{{- $root := first . -}}
{{- $name := print $root.Release.Name "-" (index . 1) -}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "fissile.labels" $root | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [{{ last . }}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "fissile.labels" $root | nindent 4 }}
{{- end }}

{{/*
Quotes CEL, with two shorthands for fields that may be absent, null or of any type:
items(a.?b) is the list there or an empty one, and isSet(a.?b) is true unless it is absent or null.
*/}}
{{- define "fissile.cel" -}}
{{- $text := regexReplaceAll `items\(([^)]*)\)` . "(type(${1}.orValue(dyn(null))) == list ? ${1}.value() : [])" -}}
{{- $text = regexReplaceAll `isSet\(([^)]*)\)` $text "(${1}.orValue(dyn(null)) != null)" -}}
{{ regexReplaceAll `\s+` (trim $text) " " | quote }}
{{- end }}

{{/* The variable isTenant, as the servers' discovery has it. */}}
{{- define "fissile.tenantVariables" -}}
{{- $listed := include "fissile.staticNamespaces" . | splitList "," | compact -}}
{{- $reserved := append (include "fissile.placementNamespaces" . | splitList "," | compact) .Release.Namespace -}}
- name: labels
  expression: namespaceObject.metadata.labels
- name: isTenant
  expression: >-
    request.namespace in {{ toJson $listed }}
    {{- with trim .Values.tenantSelector }}
    || !request.namespace.startsWith('kube-') && !(request.namespace in {{ toJson $reserved }})
    {{- range regexFindAll `([^,(]|\([^)]*\)?)*,` (print . ",") -1 }}
    && {{ trimSuffix "," . | trim | include "fissile.requirement" }}
    {{- end }}
    {{- end }}
{{- end }}

{{/* One requirement of a label selector, in CEL. */}}
{{- define "fissile.requirement" -}}
{{- $key := regexFind `[\w./-]+` . -}}
{{- $rest := trimPrefix $key . -}}
{{- $exists := printf "%q in variables.labels" $key -}}
{{- if and $key (eq . $key) -}}
{{ $exists }}
{{- else if regexMatch `^!\s*[\w./-]+$` . -}}
!({{ $exists }})
{{- else if and $key (regexMatch `^(\s*(!=|==|=)\s*[\w.-]*|\s+(in|notin)\s*\([\w\s.,-]*\))$` $rest) -}}
{{- $values := regexReplaceAll `^\s*(!=|==|=|in|notin)|[\s()]` $rest "" | splitList "," -}}
{{ if regexMatch `^\s*(!=|notin)` $rest }}!{{ end }}({{ $exists }} && variables.labels[{{ quote $key }}] in {{ toJson $values }})
{{- else -}}
{{ fail (printf "tenantSelector: %q is not a label requirement: write key=value, key!=value, key, !key, key in (a,b) or key notin (a,b)" .) }}
{{- end }}
{{- end }}

{{/*
Takes a list of Fission's resources. Only a new spec is judged, so that an object which was stored
unchecked can still lose a finalizer. Deleting it and writing its status match no rule.
*/}}
{{- define "fissile.matchNewSpecs" -}}
matchConstraints:
  resourceRules:
    - apiGroups: [fission.io]
      apiVersions: ["*"]
      operations: [CREATE, UPDATE]
      resources: {{ toJson . }}
matchConditions:
  - name: new-spec
    expression: oldObject == null || object.?spec != oldObject.?spec
{{- end }}
