{{- if not .Values.executor.signingKeySecret }}
{{- $name := include "fissile.signingKeySecret" . }}
{{- /* Warm pods trust this key, so an upgrade must not change it. */}}
{{- $key := lookup "v1" "Secret" .Release.Namespace $name | dig "data" "key" (randAlphaNum 48 | b64enc) }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "fissile.metadata" (list . $name) | nindent 2 }}
data:
  key: {{ $key | quote }}
{{- end }}
