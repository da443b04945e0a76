{{/* What the admission policies share. */}}

{{/* Takes (list $ name action), and optionally a paramRef. A binding, and its policy up to `spec`. */}}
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
  validationActions: [{{ index . 2 }}]
  {{- range slice . 3 }}
  paramRef: {{ toJson . }}
  {{- end }}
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
    {{- with include "fissile.tenantRequirements" . | fromJsonArray }}
    || !request.namespace.startsWith('kube-') && !(request.namespace in {{ toJson $reserved }})
    {{- range . }}
    && {{ include "fissile.requirement" . }}
    {{- end }}
    {{- end }}
{{- end }}

{{/* One expression of a label selector, in CEL. */}}
{{- define "fissile.requirement" -}}
{{- $exists := printf "%q in variables.labels" .key -}}
{{- if eq .operator "Exists" -}}
{{ $exists }}
{{- else if eq .operator "DoesNotExist" -}}
!({{ $exists }})
{{- else -}}
{{ if eq .operator "NotIn" }}!{{ end }}({{ $exists }} && variables.labels[{{ quote .key }}] in {{ toJson .values }})
{{- end }}
{{- end }}

{{/*
Takes a list of tenants' resources. Only a new spec is judged, so that an object which was stored
unchecked can still lose a finalizer. Deleting it and writing its status match no rule.
*/}}
{{- define "fissile.matchNewSpecs" -}}
matchConstraints:
  resourceRules:
    - apiGroups: [fission.io, fissile.io]
      apiVersions: ["*"]
      operations: [CREATE, UPDATE]
      resources: {{ toJson . }}
matchConditions:
  - name: new-spec
    expression: oldObject == null || object.?spec != oldObject.?spec
{{- end }}

{{/* The values of messageQueueType that a connector reads. */}}
{{- define "fissile.brokerTypes" -}}
["kafka", "nats-jetstream", "rabbitmq", "redis", "aws-sqs-queue"]
{{- end }}

{{/* Takes CEL for a name. True if it is the name of a version of `variables.functionName`. */}}
{{- define "fissile.isVersion" -}}
{{ . }}.startsWith(variables.functionName + '-v') && {{ . }}.substring(size(variables.functionName) + 2).matches('^[1-9][0-9]*$')
{{- end }}

{{/* Takes a field's path. */}}
{{- define "fissile.notAVersion" -}}
{{ printf "'%s: must name a version of ' + variables.functionName + ', such as ' + variables.functionName + '-v1'" . | quote }}
{{- end }}
