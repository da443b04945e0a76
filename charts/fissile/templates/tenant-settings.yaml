{{- /* Helm owns only the keys that start with `helm.`, so an upgrade keeps those set with kubectl. */ -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "fissile.metadata" (list . "fissile-tenants") | nindent 2 }}
data:
  helm.defaults: |
    # Helm rewrites this key. With kubectl, set the key `defaults` or `tenant.NAMESPACE`.
    {{- .Values.tenantDefaults | default dict | toYaml | nindent 4 }}
  {{- range $namespace, $settings := .Values.tenants }}
  helm.tenant.{{ $namespace }}: |
    # Helm rewrites this key. With kubectl, set the key `tenant.{{ $namespace }}`.
    {{- $settings | default dict | toYaml | nindent 4 }}
  {{- end }}
---
# The executor keeps the last good settings here, for processes that start during a bad edit.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "fissile.metadata" (list . "fissile-tenants-accepted") | nindent 2 }}
