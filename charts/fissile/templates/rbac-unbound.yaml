{{- /* Onboarding binds these four in each tenant. */}}
{{ include "fissile.role" (list . (print .Release.Name "-fetcher") "") }}
rules:
  - apiGroups: [fission.io]
    resources: [packages]
    verbs: [get]
  - apiGroups: [""]
    resources: [secrets, configmaps]
    verbs: [get]
  - apiGroups: [""]
    resources: [serviceaccounts]
    resourceNames: [fission-fetcher]
    verbs: [get]
{{ include "fissile.role" (list . (print .Release.Name "-builder") "") }}
rules:
  - apiGroups: [fission.io]
    resources: [packages]
    verbs: [get]
{{ include "fissile.role" (list . (print .Release.Name "-build-logs") "") }}
rules:
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
{{ include "fissile.role" (list . (print .Release.Name "-config-reader") "") }}
rules:
  - apiGroups: [""]
    resources: [secrets, configmaps]
    verbs: [list, watch]
  {{- /* To keep the end of the log of a pod that goes. */}}
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]

{{- /* Operators bind this one to whoever may ask gRPC for tenants' status. */}}
{{ include "fissile.role" (list . (print .Release.Name "-status-reader") .Release.Namespace) }}
rules:
  {{- include "fissile.statusRules" . | nindent 2 }}

{{- /* The plugin asks for a token of this account where a port-forward proves nothing. */}}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "fissile.metadata" (list . "fissile-status-reader") | nindent 2 }}
automountServiceAccountToken: false
{{- /* Not named after the role, since an operator's own binding may be. */}}
{{ include "fissile.rbacObject" (list . (print .Release.Name "-plugin") .Release.Namespace "RoleBinding") }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Release.Name }}-status-reader}
subjects:
  - {kind: ServiceAccount, name: fissile-status-reader, namespace: {{ quote .Release.Namespace }}}
