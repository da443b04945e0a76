{{- /* The install's Kafka, for triggers of the kind `fission`. A connector reads it from its own namespace. */}}
{{- with .Values.kafka }}
{{- if .enabled }}
{{- $tls := (.authentication).tls | default dict }}
{{- $entries := dict "bootstrapServers" (include "fissile.names" (list .brokers) | required "kafka.enabled needs kafka.brokers") }}
{{- if $tls.enabled }}
{{- $_ := set $entries "tls" "enable" }}
{{- range $value, $key := dict "caCert" "ca" "userCert" "cert" "userKey" "key" }}
{{- with get $tls $value }}
{{- if not (contains "-----BEGIN " .) }}
{{- fail (printf "kafka.authentication.tls.%s must be the PEM text, not a file's name: use --set-file" $value) }}
{{- end }}
{{- $_ := set $entries $key . }}
{{- end }}
{{- end }}
{{- if ne (empty $tls.userCert) (empty $tls.userKey) }}
{{- fail "kafka.authentication.tls needs both userCert and userKey, or neither" }}
{{- end }}
{{- end }}
{{- range include "fissile.names" (.tenants | default list) | splitList "," | compact }}
---
apiVersion: v1
kind: Secret
metadata:
  name: fissile-kafka
  namespace: {{ quote . }}
  labels:
    {{- include "fissile.labels" $ | nindent 4 }}
data:
  {{- range $key, $text := $entries }}
  {{ $key }}: {{ b64enc $text | quote }}
  {{- end }}
{{- end }}
{{- end }}
{{- end }}
