{{- range $name := include "fissile.placementNamespaces" . | splitList "," | compact }}
{{- if include "fissile.staticNamespaces" $ | splitList "," | has $name }}
{{- fail (printf "functionNamespace and builderNamespace cannot name a tenant, but %q is in defaultNamespace or additionalFissionNamespaces" $name) }}
{{- end }}
{{- if not (or (eq $name $.Release.Namespace) (lookup "v1" "Namespace" "" $name)) }}
---
apiVersion: v1
kind: Namespace
metadata:
  name: {{ quote $name }}
  annotations:
    helm.sh/resource-policy: keep
{{- end }}
{{- end }}
