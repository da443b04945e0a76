{{- $values := .Values.networkPolicy.controlPlane | default dict }}
{{- if and .Values.networkPolicy.enabled (dig "enabled" true $values) }}
{{- $name := "kubernetes.io/metadata.name" }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "fissile.metadata" (list . "fissile-control-plane") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/instance: {{ quote .Release.Name }}
    matchExpressions:
      - {key: svc, operator: In, values: {{ append (include "fissile.components" . | splitList " ") "storagesvc" | toJson }}}
  policyTypes: [Ingress]
  ingress:
    {{- /* Anybody may call the routers and storage. Unsigned direct routes are how functions call each other. */}}
    - ports:
        - {protocol: TCP, port: 8888}
        - {protocol: TCP, port: 8443}
        - {protocol: TCP, port: 8891}
        - {protocol: TCP, port: 8000}
        {{- if not .Values.internalAuth.enabled }}
        - {protocol: TCP, port: 8889}
        {{- end }}
        {{- /* With no token to check, this port would show each tenant the others' tools. */}}
        {{- if not (.Values.mcp).allowInsecure }}
        - {protocol: TCP, port: 8890}
        {{- end }}
    - from:
        - podSelector: {}
        {{- if dig "allowOutsideTenants" true $values }}
        {{- $listed := list (include "fissile.staticNamespaces" .) (include "fissile.placementNamespaces" .) | include "fissile.names" | splitList "," | compact }}
        {{- $unlisted := empty $listed | ternary list (list (dict "key" $name "operator" "NotIn" "values" $listed)) }}
        {{- /* A namespace is no tenant if it fails any one requirement of the selector. */}}
        {{- $opposite := dict "In" "NotIn" "NotIn" "In" "Exists" "DoesNotExist" "DoesNotExist" "Exists" }}
        {{- range include "fissile.tenantRequirements" . | fromJsonArray }}
        - namespaceSelector:
            matchExpressions: {{ set . "operator" (get $opposite .operator) | append $unlisted | toJson }}
        {{- else }}
        - namespaceSelector: {{ empty $unlisted | ternary dict (dict "matchExpressions" $unlisted) | toJson }}
        {{- end }}
        {{- /* `default` is a tenant unless it is opted out, and often holds the operator's own Prometheus. */}}
        - namespaceSelector:
            matchLabels: { {{- $name }}: default}
          podSelector:
            matchExpressions: [{key: app.kubernetes.io/managed-by, operator: NotIn, values: [fissile]}]
        {{- end }}
    {{- with $values.extraIngress }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}
