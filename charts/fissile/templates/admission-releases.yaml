{{- /* Rules for variables, versions, aliases and canaries. The servers check them again. */}}
{{- if .Values.admissionPolicies.enabled }}
{{- $count := `'^ *([0-9]*[1-9][0-9]*)?[[:space:]]*$'` }}
{{ include "fissile.policy" (list . "variables" "Deny") }}
spec:
  failurePolicy: Fail
  {{- include "fissile.matchNewSpecs" (list "functions") | nindent 2 }}
  variables:
    {{- include "fissile.tenantVariables" . | nindent 4 }}
    - name: spec
      expression: "variables.isTenant ? dyn(object).?spec.orValue(dyn({})) : dyn({})"
    - name: names
      expression: {{ include "fissile.cel" "items(variables.spec.?env).map(it, string(it.?name.orValue('')))" }}
    - name: reserved
      expression: >-
        variables.names.filter(name, name.startsWith('FISSION_') || name in ['FISSILE_URL', 'RESOURCE_VERSION_COUNT', 'LD_PRELOAD',
        'NODE_OPTIONS', 'PYTHONPATH', 'HTTP_PROXY', 'HTTPS_PROXY', 'NO_PROXY', 'http_proxy', 'https_proxy', 'no_proxy'])
  validations:
    - expression: variables.names.all(name, name.matches('^[-._A-Za-z][-._A-Za-z0-9]*$'))
      message: "spec.env: a name must be letters, digits, '_', '-' and '.', and not start with a digit"
    - expression: size(variables.reserved) == 0
      messageExpression: "'spec.env: ' + variables.reserved[0] + ' is reserved'"
    - expression: {{ include "fissile.cel" `items(variables.spec.?env).all(it, !isSet(it.?valueFrom)
        || it.valueFrom.all(field, field in ['secretKeyRef', 'configMapKeyRef']))` }}
      message: "spec.env: valueFrom needs either secretKeyRef or configMapKeyRef, and nothing else"
    {{- range list "secrets" "configmaps" }}
    - expression: {{ printf `items(variables.spec.?%s).all(it, !isSet(it.?mountPath)
        || string(it.mountPath).matches('^([-_A-Za-z0-9][-._A-Za-z0-9]*(/|/*$))*$'))` . | include "fissile.cel" }}
      message: "spec.{{ . }}: mountPath must be a relative path of letters, digits, '_', '-' and '.', in which no folder starts with '.'"
    {{- end }}
    - expression: {{ include "fissile.cel" "!isSet(variables.spec.?provisionedConcurrency.?target) || variables.spec.provisionedConcurrency.target >= 0" }}
      message: "spec.provisionedConcurrency.target: must not be negative"
    - expression: {{ include "fissile.cel" "size(items(variables.spec.?provisionedConcurrency.?windows)) <= 32" }}
      message: "spec.provisionedConcurrency.windows: may have 32 entries"

{{ include "fissile.policy" (list . "annotations" "Deny") }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [fission.io], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [functions, canaryconfigs]}
  matchConditions:
    - name: new-annotations
      expression: has(object.metadata.annotations) && (oldObject == null || object.metadata.?annotations != oldObject.metadata.?annotations)
  variables:
    {{- include "fissile.tenantVariables" . | nindent 4 }}
    - name: all
      expression: "variables.isTenant ? object.metadata.annotations : {}"
  validations:
    - expression: variables.all[?'fissile.io/verify'].orValue('').trim().lowerAscii() in ['', 'always', 'never']
      message: "fissile.io/verify: must be always or never"
    - expression: variables.all[?'fissile.io/protocol'].orValue('').trim().lowerAscii() in ['', 'h2c', 'http1']
      message: "fissile.io/protocol: must be h2c or http1"
    {{- range list "target-concurrency" "min-calls" }}
    - expression: variables.all[?'fissile.io/{{ . }}'].orValue('').matches({{ $count }})
      message: "fissile.io/{{ . }}: must be a whole number above 0"
    {{- end }}

{{ include "fissile.policy" (list . "function-references" "Deny") }}
spec:
  failurePolicy: Fail
  {{- include "fissile.matchNewSpecs" (list "httptriggers" "timetriggers" "messagequeuetriggers" "kuberneteswatchtriggers") | nindent 2 }}
  variables:
    {{- include "fissile.tenantVariables" . | nindent 4 }}
    {{- range $name, $field := dict "functionName" "name" "alias" "alias" "version" "version" "kind" "type" }}
    - name: {{ $name }}
      expression: {{ printf "variables.isTenant && isSet(object.?spec.?functionref.?%s) ? string(object.spec.functionref.%s) : ''" $field $field | include "fissile.cel" }}
    {{- end }}
  validations:
    - expression: variables.alias == '' || variables.version == ''
      message: "spec.functionref: cannot have both alias and version"
    - expression: variables.alias + variables.version == '' || variables.kind != 'function-weights'
      message: "spec.functionref: can have an alias or a version only with the type name"
    - expression: variables.version == '' || {{ include "fissile.isVersion" "variables.version" }}
      messageExpression: {{ include "fissile.notAVersion" "spec.functionref.version" }}

{{ include "fissile.policy" (list . "aliases" "Deny") }}
spec:
  failurePolicy: Fail
  {{- include "fissile.matchNewSpecs" (list "functionaliases") | nindent 2 }}
  variables:
    {{- include "fissile.tenantVariables" . | nindent 4 }}
    {{- range $name, $field := dict "functionName" "functionName" "version" "version" "digest" "packageDigest" "secondaryVersion" "secondaryVersion" "weight" "weight" }}
    - name: {{ $name }}
      expression: {{ printf "variables.isTenant && isSet(object.?spec.?%s) ? string(object.spec.%s) : ''" $field $field | include "fissile.cel" }}
    {{- end }}
  validations:
    - expression: "!variables.isTenant || variables.functionName != ''"
      message: "spec.functionName: is required"
    - expression: "!variables.isTenant || (variables.version == '') != (variables.digest == '')"
      message: "spec: needs either version or packageDigest"
    - expression: {{ printf "!(%s)" (include "fissile.isVersion" "object.metadata.name") | quote }}
      message: "metadata.name: must not be the name of a version"
    {{- range list "version" "secondaryVersion" }}
    - expression: variables.{{ . }} == '' || {{ include "fissile.isVersion" (print "variables." .) }}
      messageExpression: {{ include "fissile.notAVersion" (print "spec." .) }}
    {{- end }}
    - expression: variables.secondaryVersion == '' || variables.secondaryVersion != variables.version
      message: "spec.secondaryVersion: must differ from spec.version"
    - expression: variables.digest.matches('^(sha256:[0-9a-fA-F]{64})?$')
      message: "spec.packageDigest: must be sha256: and 64 hexadecimal digits"
    - expression: variables.weight == '' || variables.secondaryVersion != ''
      message: "spec.weight: needs spec.secondaryVersion"
    - expression: variables.weight.matches('^([0-9]{0,2}|100)$')
      message: "spec.weight: must be from 0 to 100"

{{ include "fissile.policy" (list . "canaries" "Deny") }}
spec:
  failurePolicy: Fail
  {{- include "fissile.matchNewSpecs" (list "canaryconfigs") | nindent 2 }}
  variables:
    {{- include "fissile.tenantVariables" . | nindent 4 }}
    {{- range list "trigger" "newfunction" "oldfunction" "duration" "weightincrement" "failurethreshold" }}
    - name: {{ . }}
      expression: {{ printf "variables.isTenant && isSet(object.?spec.?%s) ? string(object.spec.%s).trim() : ''" . . | include "fissile.cel" }}
    {{- end }}
  validations:
    {{- range list "trigger" "newfunction" "oldfunction" }}
    - expression: "!variables.isTenant || variables.{{ . }} != ''"
      message: "spec.{{ . }}: is required"
    {{- end }}
    - expression: variables.newfunction == '' || variables.newfunction != variables.oldfunction
      message: "spec.newfunction: must differ from spec.oldfunction"
    - expression: {{ include "fissile.cel" `variables.duration == '' || variables.duration.matches('^([0-9]+([.][0-9]+)?(d|h|m|s|ms))+$')
        && (variables.duration.contains('d') || duration(variables.duration) >= duration('1s') && duration(variables.duration) <= duration('168h'))` }}
      message: "spec.duration: is not a duration from 1s to 168h, such as 30s or 1h30m"
    - expression: "!variables.weightincrement.startsWith('-')"
      message: "spec.weightincrement: must not be negative"
    - expression: variables.failurethreshold.matches('^([0-9]{0,2}|100)$')
      message: "spec.failurethreshold: must be from 0 to 100"

{{ include "fissile.policy" (list . "immutable-versions" "Deny") }}
spec:
  failurePolicy: Fail
  {{- include "fissile.matchNewSpecs" (list "functionversions" "packages") | nindent 2 }}
    - name: of-a-version
      expression: >-
        oldObject != null && (request.kind.kind == 'FunctionVersion'
        || oldObject.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'FunctionVersion'))
  variables:
    {{- include "fissile.tenantVariables" . | nindent 4 }}
  validations:
    - expression: "!variables.isTenant"
      message: "spec: a FunctionVersion and its Package cannot be changed; change the Function, which makes a new version"

{{- /* It is checked once for each alias in the namespace. Kubernetes itself deletes versions with their Function. */}}
{{ include "fissile.policy" (list . "aliased-versions" "Deny" (dict "selector" dict "parameterNotFoundAction" "Allow")) }}
spec:
  failurePolicy: Ignore
  paramKind: {apiVersion: fission.io/v1, kind: FunctionAlias}
  matchConstraints:
    resourceRules:
      - {apiGroups: [fission.io], apiVersions: ["*"], operations: [DELETE], resources: [functionversions]}
  matchConditions:
    - name: not-by-kubernetes
      expression: >-
        request.userInfo.username != 'system:kube-controller-manager'
        && !('system:serviceaccounts:kube-system' in request.userInfo.groups)
  variables:
    {{- include "fissile.tenantVariables" . | nindent 4 }}
    - name: alias
      expression: dyn(params)
  validations:
    - expression: >-
        !variables.isTenant || !(oldObject.metadata.name in [variables.alias.?spec.?secondaryVersion.orValue(''),
        variables.alias.?spec.?version.or(variables.alias.?status.?resolvedVersion).orValue('')])
      messageExpression: "'FunctionAlias ' + string(variables.alias.metadata.name) + ' points to this version; change or delete the alias first'"

{{- /* Fission 1.27's CLI drops the fields that it does not know whenever it updates an object. */}}
{{ include "fissile.policy" (list . "dropped-fields" "Warn") }}
spec:
  failurePolicy: Ignore
  {{- include "fissile.matchNewSpecs" (list "functions" "httptriggers" "timetriggers" "messagequeuetriggers" "kuberneteswatchtriggers") | nindent 2 }}
    - name: update
      expression: oldObject != null && request.?options.?fieldManager.orValue('') != 'kubectl-fissile'
  validations:
    {{- $advice := "Fission's CLI does that on every update; if it was not meant, apply the field again" }}
    {{- range list "invocation" "invocationMode" "env" "envFrom" "versioning" "provisionedConcurrency" "tool.alias" "functionref.alias" "functionref.version" }}
    {{- $path := replace "." ".?" . }}
    - expression: "!dyn(oldObject).spec.?{{ $path }}.hasValue() || dyn(object).spec.?{{ $path }}.hasValue()"
      message: "this update removes spec.{{ . }}. {{ $advice }}"
    {{- end }}
    {{- range list "secrets" "configmaps" }}
    - expression: {{ printf `!items(oldObject.?spec.?%s).exists(it, has(it.mountPath))
        || size(items(object.?spec.?%s)) == 0 || object.spec.%s.exists(it, has(it.mountPath))` . . . | include "fissile.cel" }}
      message: "this update removes the mountPath of spec.{{ . }}. {{ $advice }}"
    {{- end }}
{{- end }}
