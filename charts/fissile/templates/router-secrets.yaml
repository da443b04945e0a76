{{- /* Each Secret's entries: a value that was given, or "" for a random one that upgrades keep. */}}
{{- $secrets := dict }}
{{- with .Values.internalAuth }}
{{- if .enabled }}
{{- $entries := dict "secret" .secret }}
{{- with .oldSecret }}{{ $_ := set $entries "oldSecret" . }}{{ end }}
{{- $_ := set $secrets "fission-internal-auth" $entries }}
{{- end }}
{{- end }}
{{- with .Values.authentication }}
{{- if .enabled }}
{{- $_ := set $secrets "router" (dict "username" .authUsername "password" "" "jwtSigningKey" .jwtSigningKey) }}
{{- end }}
{{- end }}
{{- range $name, $entries := $secrets }}
{{- $live := lookup "v1" "Secret" $.Release.Namespace $name }}
{{- $ours := and
  (dig "metadata" "labels" "app.kubernetes.io/name" "" $live | eq $.Chart.Name)
  (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $live | eq $.Release.Name) }}
{{- if or (not $live) $ours }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "fissile.metadata" (list $ $name) | nindent 2 }}
data:
  {{- range $key, $given := $entries }}
  {{ $key }}: {{ $given | default "" | b64enc | default (dig "data" $key (randAlphaNum 48 | b64enc) $live) | quote }}
  {{- end }}
{{- end }}
{{- end }}
