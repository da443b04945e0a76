{{- define "fissile.components" -}}
executor router buildermgr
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
