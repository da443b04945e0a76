{{- $bound := list (include "fissile.staticNamespaces" .) (include "fissile.placementNamespaces" .) | include "fissile.names" | splitList "," | compact }}
{{- range $component := include "fissile.components" . | splitList " " }}
{{- $role := print $.Release.Name "-" $component }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "fissile.metadata" (list $ (print "fissile-" $component)) | nindent 2 }}

{{- /* Across the cluster, in either watch scope. */}}
{{ include "fissile.role" (list $ $role "") }}
rules:
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  {{- if eq $component "executor" }}
  - apiGroups: [""]
    resources: [namespaces/status]
    verbs: [patch]
  {{- end }}
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
{{ include "fissile.binding" (list $ $role "" "ClusterRole" $component) }}

{{- /* In the install's namespace. */}}
{{ include "fissile.role" (list $ $role $.Release.Namespace) }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $component }}]
    verbs: [update]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  {{- include "fissile.statusRules" $ | nindent 2 }}
  {{- include "fissile.tenantSettingsRules" $ | nindent 2 }}
  {{- if eq $component "executor" }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [fissile-tenants-accepted]
    verbs: [patch]
  {{- end }}
  {{- if eq $component "eventing" }}
  - apiGroups: [fissile.io]
    resources: [deliveries]
    verbs: [create]
  {{- else }}
  - apiGroups: [fissile.io]
    resources: [usagerecords]
    verbs: [create]
  {{- end }}
  {{- if eq $component "router" }}
  - apiGroups: [fissile.io]
    resources: [slots, events]
    verbs: [create]
  - apiGroups: [fissile.io]
    resources: [keptlogs]
    verbs: [list]
  - apiGroups: [networking.k8s.io]
    resources: [ingresses]
    verbs: [get, list, watch, create, update, delete]
  {{- if $.Values.gatewayAPI.enabled }}
  - apiGroups: [gateway.networking.k8s.io]
    resources: [httproutes]
    verbs: [get, list, watch, create, update, delete]
  {{- end }}
  {{- end }}
{{ include "fissile.binding" (list $ $role $.Release.Namespace "Role" $component) }}

{{- /* In tenants: bound everywhere, or namespace by namespace. */}}
{{ include "fissile.role" (list $ (print $role "-tenant") "") }}
rules:
  {{- include (print "fissile.tenantRules." $component) $ | nindent 2 }}
{{- range $namespace := eq $.Values.watchScope "cluster" | ternary (list "") $bound }}
{{ include "fissile.binding" (list $ (print $role "-tenant") $namespace "ClusterRole" $component) }}
{{- end }}
{{- end }}
