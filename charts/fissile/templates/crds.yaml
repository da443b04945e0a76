{{- if .Values.installCRDs }}
{{- range $path, $_ := .Files.Glob "definitions/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- $live := lookup $crd.apiVersion $crd.kind "" $crd.metadata.name }}
{{- if include "fissile.isMissingOrOurs" (list $ $live) }}
{{- /* Deleting a CRD deletes every tenant's resources of that kind. */}}
{{- $metadata := dict "labels" (include "fissile.labels" $ | fromYaml) "annotations" (include "fissile.keep" $ | fromYaml) }}
---
{{ merge $crd (dict "metadata" $metadata) | toYaml }}
{{- end }}
{{- end }}
{{- end }}
