{{/* What each component may do in a tenant. None may read Secrets or ConfigMaps by these rules. */}}

{{- define "fissile.tenantRules.executor" -}}
- apiGroups: [fission.io]
  resources: [environments, packages, functions, functionversions, functionaliases, messagequeuetriggers]
  verbs: [list, watch]
- apiGroups: [fission.io]
  resources: [environments/status, functions/status, functionversions/status, functionaliases/status, messagequeuetriggers/status]
  verbs: [patch]
{{- /* To publish versions, and to keep those that something names. */}}
- apiGroups: [fission.io]
  resources: [functions, packages]
  verbs: [get]
- apiGroups: [fission.io]
  resources: [packages]
  verbs: [create]
- apiGroups: [fission.io]
  resources: [functionversions]
  verbs: [create, patch, delete]
- apiGroups: [fission.io]
  resources: [httptriggers, timetriggers, kuberneteswatchtriggers, canaryconfigs]
  verbs: [list]
- apiGroups: [""]
  resources: [services]
  verbs: [get, list, watch, create, update, delete]
- apiGroups: [apps]
  resources: [deployments]
  verbs: [get, list, watch, create, update, delete]
- apiGroups: [apps]
  resources: [deployments/scale]
  verbs: [patch]
- apiGroups: [networking.k8s.io]
  resources: [networkpolicies]
  verbs: [get, list, watch, create, update, delete]
- apiGroups: [autoscaling]
  resources: [horizontalpodautoscalers]
  verbs: [get, list, watch, create, update, delete]
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [""]
  resources: [events]
  verbs: [create]
{{ include "fissile.accountRules" (list (print .Release.Name "-fetcher") (print .Release.Name "-config-reader")) }}
{{- end }}

{{- define "fissile.tenantRules.router" -}}
- apiGroups: [fission.io]
  resources: [httptriggers, timetriggers, functions, functionversions, functionaliases, canaryconfigs]
  verbs: [list, watch]
- apiGroups: [fission.io]
  resources: [httptriggers/status, timetriggers/status, canaryconfigs/status, functions/status]
  verbs: [patch]
- apiGroups: [fissile.io]
  resources: [routepolicies]
  verbs: [list, watch]
- apiGroups: [fissile.io]
  resources: [routepolicies/status]
  verbs: [patch]
{{- /* For canaries. The admission policy `fence-weights` allows only a change of weights. */}}
- apiGroups: [fission.io]
  resources: [httptriggers, functionaliases]
  verbs: [patch]
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch]
{{- end }}

{{- define "fissile.tenantRules.eventing" -}}
- apiGroups: [fission.io]
  resources: [functions, functionversions, functionaliases, messagequeuetriggers, kuberneteswatchtriggers, timetriggers]
  verbs: [list, watch]
- apiGroups: [fission.io]
  resources: [messagequeuetriggers/status, kuberneteswatchtriggers/status, timetriggers/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [pods, services, replicationcontrollers]
  verbs: [list, watch]
- apiGroups: [batch]
  resources: [jobs]
  verbs: [list, watch]
{{- end }}

{{- define "fissile.tenantRules.buildermgr" -}}
- apiGroups: [fission.io]
  resources: [environments]
  verbs: [list, watch]
- apiGroups: [fission.io]
  resources: [packages, functions]
  verbs: [list, watch, patch]
- apiGroups: [fission.io]
  resources: [environments/status, packages/status]
  verbs: [patch]
- apiGroups: [batch]
  resources: [jobs]
  verbs: [list, watch, create, delete]
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [events]
  verbs: [list]
{{ include "fissile.accountRules" (list (print .Release.Name "-builder") (print .Release.Name "-build-logs")) }}
{{- end }}

{{/* Takes a list of ClusterRoles. The rights to make service accounts and bind them to those. */}}
{{- define "fissile.accountRules" -}}
- apiGroups: [""]
  resources: [serviceaccounts]
  verbs: [get, list, watch, create, update, delete]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [rolebindings]
  verbs: [get, list, watch, create, update, delete]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [clusterroles]
  resourceNames: {{ toJson . }}
  verbs: [bind]
{{- end }}

{{/* In the install's namespace: the rights to follow the operator's settings for tenants. */}}
{{- define "fissile.tenantSettingsRules" -}}
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [fissile-tenants, fissile-tenants-accepted]
  verbs: [list, watch]
{{- end }}

{{/* These resources are never stored. gRPC checks them with a SubjectAccessReview. */}}
{{- define "fissile.statusRules" -}}
- apiGroups: [fissile.io]
  resources: [tenants]
  verbs: [get, list, watch]
{{- end }}

{{/* Takes (list $ name namespace). Starts a Role, or a ClusterRole if the namespace is empty. */}}
{{- define "fissile.role" -}}
{{ include "fissile.rbacObject" (append . "Role") }}
{{- end }}

{{/* Takes (list $ name namespace roleKind component). Binds the role of the same name. */}}
{{- define "fissile.binding" -}}
{{ include "fissile.rbacObject" (append (slice . 0 3) "RoleBinding") }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ index . 3 }}
  name: {{ index . 1 }}
subjects:
  - kind: ServiceAccount
    name: fissile-{{ index . 4 }}
    namespace: {{ (first .).Release.Namespace | quote }}
{{- end }}

{{- define "fissile.rbacObject" -}}
{{- $namespace := index . 2 -}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if not $namespace }}Cluster{{ end }}{{ last . }}
metadata:
  name: {{ index . 1 }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "fissile.labels" (first .) | nindent 4 }}
{{- end }}
