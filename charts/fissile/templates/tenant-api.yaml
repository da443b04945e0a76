{{- /* The tenant API's Service, and the roles of a tenant's people. */ -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "fissile.metadata" (list . "tenant-api") | nindent 2 }}
    svc: tenant-api
spec:
  selector:
    {{- include "fissile.selector" (list . "router") | nindent 4 }}
  ports:
    - {name: http, port: 80, targetPort: 8891}

{{- /* The plugin gets there through the API server. Without a tenant's token, that gives nothing. */}}
{{- $role := print .Release.Name "-tenant-api" }}
{{ include "fissile.role" (list . $role .Release.Namespace) }}
rules:
  - apiGroups: [""]
    resources: [services/proxy]
    resourceNames: ["tenant-api:http"]
    verbs: [get, create, update, patch, delete]
{{ include "fissile.rbacObject" (list . $role .Release.Namespace "RoleBinding") }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $role }}}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}

{{- $read := list "get" "list" "watch" }}
{{- $kinds := list "environments" "packages" "functions" "functionversions" "functionaliases" "httptriggers" "timetriggers" "messagequeuetriggers" "kuberneteswatchtriggers" "canaryconfigs" }}
{{- range $level := list "edit" "view" }}
{{- $name := print "fissile-tenant-" $level }}
{{- $edits := eq $level "edit" }}
{{- $verbs := ternary (concat $read (list "create" "update" "patch" "delete" "deletecollection")) $read $edits }}
{{- $accounts := ternary (list "fissile-client" "fissile-viewer") (list "fissile-viewer") $edits }}
{{- /* The names are the same in every install, so the first install in a cluster makes them. */}}
{{- if include "fissile.isMissingOrOurs" (list $ (lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" $name)) }}
{{ include "fissile.role" (list $ $name "") }}
    rbac.authorization.k8s.io/aggregate-to-{{ $level }}: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [fission.io]
    resources: {{ toJson $kinds }}
    verbs: {{ toJson $verbs }}
  - apiGroups: [fissile.io]
    resources: [routepolicies]
    verbs: {{ toJson $verbs }}
  {{- if $edits }}
  {{- /* Fission's CLI asks for a rebuild by writing this status. */}}
  - apiGroups: [fission.io]
    resources: [packages/status]
    verbs: [get, update, patch]
  {{- end }}
  - apiGroups: [""]
    resources: [configmaps{{ if $edits }}, secrets{{ end }}]
    verbs: {{ toJson $verbs }}
  - apiGroups: [""]
    resources: [namespaces, pods, pods/log, events]
    verbs: {{ toJson $read }}
  - apiGroups: [""]
    resources: [serviceaccounts]
    resourceNames: {{ toJson $accounts }}
    verbs: [get]
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    resourceNames: {{ toJson $accounts }}
    verbs: [create]
{{- end }}
{{- end }}
