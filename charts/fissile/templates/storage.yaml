{{- $storage := include "fissile.storage" . }}
{{- $values := .Values.persistence }}
{{- if and (eq $storage "claim") (not $values.existingClaim) }}
{{ include "fissile.claim" (list . (include "fissile.storageClaim" .) $values) }}
{{- else if and (eq $storage "s3") (not $values.s3.existingSecret) }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "fissile.metadata" (list . "fissile-s3") | nindent 2 }}
data:
  {{- range $key := list "accessKeyId" "secretAccessKey" }}
  {{ $key }}: {{ get $values.s3 $key | required (printf "set persistence.s3.%s, or persistence.s3.existingSecret" $key) | b64enc | quote }}
  {{- end }}
{{- end }}
