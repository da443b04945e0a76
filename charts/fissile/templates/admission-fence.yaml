{{- /* RBAC cannot say "in tenants only", so this narrows the control plane's cluster-wide rights. */}}
{{- if .Values.admissionPolicies.enabled }}
{{- $release := .Release.Name }}
{{- $prefix := printf "system:serviceaccount:%s:fissile-" .Release.Namespace }}
{{- $users := list }}
{{- $written := dict }}
{{- /* It covers whatever the tenant roles can write, so that a new right cannot go unfenced. */}}
{{- range $component := include "fissile.components" . | splitList " " }}
{{- $users = append $users (print $prefix $component) }}
{{- range $rule := include (print "fissile.tenantRules." $component) $ | fromYamlArray }}
{{- if without $rule.verbs "get" "list" "watch" "bind" }}
{{- range $group := $rule.apiGroups }}
{{- $_ := concat (get $written $group | default list) $rule.resources | uniq | set $written $group }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- /* The operator's own overlays may name an account, or mount a token. */}}
{{- $overlays := dict "Deployment" dict "Job" dict }}
{{- range $kind, $value := dict "Deployment" .Values.runtimePodSpec "Job" .Values.builderPodSpec }}
{{- if ($value).enabled }}{{ $_ := set $overlays $kind ($value.podSpec | default dict) }}{{ end }}
{{- end }}
{{ include "fissile.policy" (list . "fence" "Deny") }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      {{- range $group, $resources := $written }}
      - apiGroups: [{{ quote $group }}]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: {{ toJson $resources }}
      {{- end }}
  matchConditions:
    - name: control-plane
      expression: request.userInfo.username in {{ toJson $users }}
  variables:
    {{- include "fissile.tenantVariables" . | nindent 4 }}
    - name: isPlacement
      expression: request.namespace in {{ include "fissile.placementNamespaces" . | splitList "," | compact | toJson }}
    - name: writes
      expression: "request.operation == 'DELETE' ? '' : request.kind.kind"
    - name: isTenantsKind
      expression: request.resource.group in ['fission.io', 'fissile.io']
    - name: isBuildermgr
      expression: request.userInfo.username == '{{ $prefix }}buildermgr'
    - name: account
      expression: "variables.isBuildermgr ? 'fission-builder' : 'fission-fetcher'"
    - name: accountNamespace
      expression: >-
        request.namespace != 'default' ? request.namespace : variables.isBuildermgr
        ? '{{ include "fissile.names" (list .Values.builderNamespace) | default "default" }}'
        : '{{ include "fissile.names" (list .Values.functionNamespace) | default "default" }}'
    - name: subjectOfRole
      expression: >-
        variables.isBuildermgr ? {
        '{{ $release }}-builder': variables.accountNamespace + ':fission-builder',
        '{{ $release }}-build-logs': '{{ .Release.Namespace }}:fissile-buildermgr'
        } : {
        '{{ $release }}-fetcher': variables.accountNamespace + ':fission-fetcher',
        '{{ $release }}-config-reader': '{{ .Release.Namespace }}:fissile-executor'
        }
    - name: pod
      expression: "variables.writes == 'Pod' ? object.spec : object.spec.template.spec"
  validations:
    {{- /* The servers retry a refusal in these words, since a new label takes a moment to get here. */}}
    - expression: >-
        request.operation == 'DELETE' || variables.isTenant
        || variables.isPlacement && !variables.isTenantsKind
        && (variables.writes != 'RoleBinding' || object.roleRef.name == '{{ $release }}-build-logs')
        || variables.writes == 'Event' && object.involvedObject.kind == 'Namespace' && object.involvedObject.name == request.namespace
      messageExpression: "'namespace ' + request.namespace + ' is not a tenant of this install'"
      reason: Forbidden
    {{- /* A Scale has no labels. */}}
    - expression: >-
        oldObject == null || variables.writes != '' && variables.isTenantsKind || variables.writes == 'Scale'
        || oldObject.metadata.?annotations[?'fissile.io/install'].orValue('') == '{{ $release }}'
        || oldObject.metadata.?labels[?'app.kubernetes.io/instance'].orValue('') == '{{ $release }}'
        && oldObject.metadata.?labels[?'app.kubernetes.io/managed-by'].orValue('') == 'fissile'
      message: the control plane may change and delete only what this install made
      reason: Forbidden
    - expression: >-
        variables.writes != 'ServiceAccount' || object.metadata.name == variables.account
        || !variables.isBuildermgr && object.metadata.name in ['fissile-client', 'fissile-viewer']
      messageExpression: "'metadata.name: the control plane may make only the service account ' + variables.account"
      reason: Forbidden
    - expression: variables.writes != 'RoleBinding' || object.roleRef.kind == 'ClusterRole' && object.roleRef.name in variables.subjectOfRole
      message: "roleRef: the control plane may bind only the roles of onboarding"
      reason: Forbidden
    - expression: >-
        variables.writes != 'RoleBinding' || object.?subjects.orValue([]).all(subject, subject.kind == 'ServiceAccount'
        && subject['namespace'] + ':' + subject.name == variables.subjectOfRole[?object.roleRef.name].orValue(''))
      message: "subjects: the control plane may bind this role only to the account that it is meant for"
      reason: Forbidden
    {{- /* `container` functions and connectors run under the namespace's default account, with no token for the API server. */}}
    - expression: >-
        !(variables.writes in ['Deployment', 'Job'] || variables.writes == 'Pod' && oldObject == null)
        || variables.pod.?serviceAccountName.orValue('') == variables.account
        {{- range $kind, $overlay := $overlays }}
        {{- with $overlay.serviceAccountName | default $overlay.serviceAccount }}
        || {{ if ne $kind "Job" }}!{{ end }}variables.isBuildermgr && variables.pod.?serviceAccountName.orValue('') == {{ quote . }}
        {{- end }}
        {{- end }}
        || variables.writes == 'Deployment' && !has(variables.pod.serviceAccountName)
        {{- if not (toJson $overlays.Deployment | lower | contains "serviceaccounttoken") }}
        && !variables.pod.?automountServiceAccountToken.orValue(true)
        && !variables.pod.?volumes.orValue([]).exists(volume, has(volume.projected) && volume.projected.sources != null
        && volume.projected.sources.exists(source, has(source.serviceAccountToken)
        && source.serviceAccountToken.?audience.orValue('') != 'fissile-tenant-api'))
        {{- end }}
      messageExpression: "'serviceAccountName: the control plane may run pods only as ' + variables.account"
      reason: Forbidden
    - expression: variables.writes != 'Service' || object.spec.type == 'ClusterIP' && !has(object.spec.externalIPs)
      message: "spec.type: the control plane may make only ClusterIP Services, with no external address"
      reason: Forbidden

{{- /* A canary needs no more than this, and a router must not be able to redirect a tenant's calls. */}}
{{ include "fissile.policy" (list . "fence-weights" "Deny") }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [fission.io]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [httptriggers, functionaliases]
  matchConditions:
    - name: control-plane
      expression: request.userInfo.username in {{ toJson $users }}
  variables:
    - {name: after, expression: dyn(object).spec}
    - {name: before, expression: dyn(oldObject).spec}
  validations:
    - expression: >-
        request.kind.kind == 'FunctionAlias' ? variables.after.functionName == variables.before.functionName
        : size(variables.after) == size(variables.before)
        && variables.after.all(field, field == 'functionref' || variables.after[field] == variables.before[field])
        && size(variables.after.functionref) == size(variables.before.functionref)
        && variables.after.functionref.all(field, field == 'functionweights'
        ? variables.after.functionref[field].all(name, name in variables.before.functionref[field])
        : variables.after.functionref[field] == variables.before.functionref[field])
      message: "spec: the control plane may change only the weights of a trigger, and the versions of an alias"
      reason: Forbidden

{{- /* A write to a Namespace's status can change its metadata too, and so make it a tenant. */}}
{{ include "fissile.policy" (list . "fence-namespaces" "Deny") }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [namespaces, namespaces/status]
  matchConditions:
    - name: control-plane
      expression: request.userInfo.username in {{ toJson $users }}
  validations:
    {{- range list "labels" "annotations" "finalizers" "ownerReferences" }}
    - expression: object.metadata.?{{ . }} == oldObject.metadata.?{{ . }}
      message: "metadata.{{ . }}: the control plane may change only a Namespace's FissionReady condition"
      reason: Forbidden
    {{- end }}
    - expression: >-
        object.status.?conditions.orValue([]).filter(condition, condition.type != 'FissionReady')
        == oldObject.status.?conditions.orValue([]).filter(condition, condition.type != 'FissionReady')
      message: "status.conditions: the control plane may change only a Namespace's FissionReady condition"
      reason: Forbidden
{{- end }}
