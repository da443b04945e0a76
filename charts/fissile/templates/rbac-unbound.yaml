{{- /* Onboarding binds these four in each tenant. */}}
{{ include "fissile.role" (list . (print .Release.Name "-fetcher") "") }}
rules:
  - apiGroups: [fission.io]
    resources: [packages]
    verbs: [get]
  - apiGroups: [""]
    resources: [secrets, configmaps]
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

{{- /* Operators bind this one to whoever may ask gRPC for tenants' status. */}}
{{ include "fissile.role" (list . (print .Release.Name "-status-reader") .Release.Namespace) }}
rules:
  {{- include "fissile.statusRules" . | nindent 2 }}
