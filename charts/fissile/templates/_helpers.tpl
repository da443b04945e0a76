{{- define "fissile.components" -}}
executor router buildermgr{{ if include "fissile.eventing.enabled" . }} eventing{{ end }}
{{- end }}

{{/* Takes (list $ component). Its values, as YAML. */}}
{{- define "fissile.componentValues" -}}
{{- if eq (last .) "eventing" }}{{ include "fissile.eventing.values" (first .) }}{{ else }}{{ get (first .).Values (last .) | toYaml }}{{ end }}
{{- end }}

{{/* Takes (list $ object), with an object from `lookup`. "true" unless somebody else made it. */}}
{{- define "fissile.isMissingOrOurs" -}}
{{- $root := first . -}}
{{- $live := last . -}}
{{- if or (not $live) (and
  (dig "metadata" "labels" "app.kubernetes.io/name" "" $live | eq $root.Chart.Name)
  (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $live | eq $root.Release.Name)
  (dig "metadata" "annotations" "meta.helm.sh/release-namespace" "" $live | eq $root.Release.Namespace)) }}true{{ end }}
{{- end }}

{{- define "fissile.labels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes (list $ name). The fields of `metadata` for an object in the install's namespace. */}}
{{- define "fissile.metadata" -}}
{{- $root := first . -}}
name: {{ last . }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "fissile.labels" $root | nindent 2 }}
{{- end }}

{{/* The annotations that keep Helm, Argo CD and Flux from deleting an object that holds tenants' data. */}}
{{- define "fissile.keep" -}}
helm.sh/resource-policy: keep
argocd.argoproj.io/sync-options: Prune=false,Delete=false
argocd.argoproj.io/compare-options: IgnoreExtraneous
kustomize.toolkit.fluxcd.io/prune: disabled
{{- end }}

{{/* Takes (list $ component). */}}
{{- define "fissile.selector" -}}
svc: {{ last . }}
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
{{- end }}

{{/* Takes (list $ program). */}}
{{- define "fissile.image" -}}
{{- $root := first . -}}
{{ $root.Values.image.registry | trimSuffix "/" }}/{{ last . }}:{{ $root.Values.image.tag | default $root.Chart.AppVersion | include "fissile.text" }}
{{- end }}

{{/* A value as text. Helm reads whole numbers as floats, and would print large ones with an exponent. */}}
{{- define "fissile.text" -}}
{{- if kindIs "float64" . }}{{ toJson . }}{{ else }}{{ default "" . }}{{ end }}
{{- end }}

{{/* Takes a list of names and comma-separated strings. Gives each name once, with commas between. */}}
{{- define "fissile.names" -}}
{{ regexFindAll "[^,\\s]+" (compact . | join ",") -1 | uniq | join "," }}
{{- end }}

{{- define "fissile.additionalNamespaces" -}}
{{- $names := .Values.additionalFissionNamespaces -}}
{{ include "fissile.names" (kindIs "slice" $names | ternary $names (list $names)) }}
{{- end }}

{{- define "fissile.staticNamespaces" -}}
{{ include "fissile.names" (list .Values.defaultNamespace (include "fissile.additionalNamespaces" .)) }}
{{- end }}

{{/* Naming `default` moves nothing. */}}
{{- define "fissile.placementNamespaces" -}}
{{ without (list .Values.functionNamespace .Values.builderNamespace | include "fissile.names" | splitList ",") "default" | join "," }}
{{- end }}

{{/* The requirements of tenantSelector, as a JSON list of a label selector's expressions. */}}
{{- define "fissile.tenantRequirements" -}}
{{- $all := list }}
{{- with trim .Values.tenantSelector }}
{{- range regexFindAll `([^,(]|\([^)]*\)?)*,` (print . ",") -1 }}
{{- $text := trimSuffix "," . | trim }}
{{- $key := regexFind `[\w./-]+` $text }}
{{- $rest := trimPrefix $key $text }}
{{- if and $key (eq $text $key) }}
{{- $all = append $all (dict "key" $key "operator" "Exists") }}
{{- else if regexMatch `^!\s*[\w./-]+$` $text }}
{{- $all = append $all (dict "key" $key "operator" "DoesNotExist") }}
{{- else if and $key (regexMatch `^(\s*(!=|==|=)\s*[\w.-]*|\s+(in|notin)\s*\([\w\s.,-]*\))$` $rest) }}
{{- $values := regexReplaceAll `^\s*(!=|==|=|in|notin)|[\s()]` $rest "" | splitList "," }}
{{- $all = append $all (dict "key" $key "operator" (regexMatch `^\s*(!=|notin)` $rest | ternary "NotIn" "In") "values" $values) }}
{{- else }}
{{- fail (printf "tenantSelector: %q is not a label requirement: write key=value, key!=value, key, !key, key in (a,b) or key notin (a,b)" $text) }}
{{- end }}
{{- end }}
{{- end }}
{{- toJson $all }}
{{- end }}

{{- define "fissile.internalAuthVariables" -}}
{{- $name := .Values.internalAuth.existingSecret | default "fission-internal-auth" | quote -}}
- name: FISSION_INTERNAL_AUTH_SECRET
  valueFrom:
    secretKeyRef: {name: {{ $name }}, key: secret}
- name: FISSION_INTERNAL_AUTH_SECRET_OLD
  valueFrom:
    secretKeyRef: {name: {{ $name }}, key: oldSecret, optional: true}
{{- end }}

{{- define "fissile.signingKeySecret" -}}
{{ .Values.executor.signingKeySecret | default "fissile-signing-key" }}
{{- end }}

{{/* Takes (list $ namespace labels). An empty namespace is the install's. */}}
{{- define "fissile.monitoringMetadata" -}}
{{- $root := first . -}}
metadata:
  name: {{ $root.Release.Name }}-monitoring
  namespace: {{ index . 1 | default $root.Release.Namespace | quote }}
  labels:
    {{- include "fissile.labels" $root | fromYaml | merge (last . | default dict | deepCopy) | toYaml | nindent 4 }}
{{- end }}
