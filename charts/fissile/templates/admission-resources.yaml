{{- /* Refuses tenants' unsafe resources at once. The servers check them again, in the same words. */}}
{{- if .Values.admissionPolicies.enabled }}
{{ include "fissile.policy" (list . "overlays" "Deny") }}
spec:
  failurePolicy: Fail
  {{- include "fissile.matchNewSpecs" (list "environments" "functions" "functionversions") | nindent 2 }}
  variables:
    {{- include "fissile.tenantVariables" . | nindent 4 }}
    {{- /* Each list holds parts of the spec as `it`, with their paths as `at`. */}}
    - name: owners
      expression: >-
        !variables.isTenant ? [] : request.resource.resource == 'functions'
        ? [{'at': dyn('spec'), 'it': object.?spec.orValue(dyn(null))}]
        : request.resource.resource == 'functionversions'
        ? [{'at': dyn('spec.snapshot'), 'it': object.?spec.?snapshot.orValue(dyn(null))}]
        : ['runtime', 'builder'].map(part, {'at': dyn('spec.' + part), 'it': object.?spec[?part].orValue(dyn(null))})
    - name: pods
      expression: {{ include "fissile.cel" "variables.owners.map(x, isSet(x.it.?podspec), {'at': dyn(x.at + '.podspec'), 'it': x.it.podspec})" }}
    {{- range $name, $field := dict "volumes" "volumes" "mainContainers" "containers" "initContainers" "initContainers" }}
    - name: {{ $name }}ByPod
      expression: {{ replace "FIELD" $field `variables.pods.map(x, items(x.it.?FIELD).map(item,
        {'at': dyn(x.at + '.FIELD[' + string(x.it.FIELD.indexOf(item)) + ']'), 'it': dyn(item)}))` | include "fissile.cel" }}
    - name: {{ $name }}
      expression: variables.{{ $name }}ByPod[?0].orValue([]) + variables.{{ $name }}ByPod[?1].orValue([])
    {{- end }}
    - name: containers
      expression: {{ include "fissile.cel" `variables.mainContainers + variables.initContainers + variables.owners.map(x,
        request.resource.resource == 'environments' && isSet(x.it.?container), {'at': dyn(x.at + '.container'), 'it': x.it.container})` }}
    - name: podsAndContainers
      expression: variables.pods + variables.containers
  validations:
    {{- range $list, $rules := include "fissile.overlayRules" . | fromYaml }}
    {{- range $field, $asked := $rules }}
    - expression: {{ printf "!variables.%s.exists(x, %s)" $list $asked | include "fissile.cel" }}
      messageExpression: {{ printf "string(variables.%s.filter(x, %s)[0].at) + '.%s: is not allowed'" $list $asked $field | include "fissile.cel" }}
    {{- end }}
    {{- end }}
    {{- $retooled := `x.it.?name.orValue('') == 'fetcher' && x.it.exists(field,
      x.it[field] != null && !(field in ['name', 'resources', 'securityContext', 'imagePullPolicy']))` }}
    - expression: {{ printf "!variables.containers.exists(x, %s)" $retooled | include "fissile.cel" }}
      messageExpression: {{ printf `string(variables.containers.filter(x, %s)[0].at)
        + ": may set only the fetcher's resources, securityContext and imagePullPolicy"` $retooled | include "fissile.cel" }}

{{ include "fissile.policy" (list . "images" "Deny") }}
spec:
  failurePolicy: Fail
  {{- include "fissile.matchNewSpecs" (list "packages") | nindent 2 }}
    - name: has-image
      expression: dyn(object).?spec.?deployment.?oci.orValue(dyn(null)) != null && size(dyn(object).spec.deployment.oci) > 0
  variables:
    {{- include "fissile.tenantVariables" . | nindent 4 }}
    {{- range $name, $field := dict "url" "url" "literal" "literal" "image" "oci.?image" "digest" "oci.?digest" "subPath" "oci.?subPath" }}
    {{- $at := print "dyn(object).spec.deployment.?" $field }}
    - name: {{ $name }}
      expression: {{ printf "variables.isTenant && %s.orValue(dyn(null)) != null ? string(%s.value()) : ''" $at $at | quote }}
    {{- end }}
  validations:
    - expression: size(variables.url) + size(variables.literal) == 0
      message: "spec.deployment.oci: at most one of literal, url, or oci may be set"
    - expression: "!variables.isTenant || variables.image != ''"
      message: "spec.deployment.oci.image: is required"
    - expression: variables.digest.matches('^(sha256:[0-9a-fA-F]{64})?$')
      message: "spec.deployment.oci.digest: must be sha256: and 64 hexadecimal digits"
    - expression: "!variables.subPath.matches('^/|//|(^|/)[.][.]?(/|$)')"
      message: "spec.deployment.oci.subPath: must be a relative path with no '.', '..' or '//'"

{{ include "fissile.policy" (list . "references" "Deny") }}
spec:
  failurePolicy: Fail
  {{- include "fissile.matchNewSpecs" (list "functions" "packages") | nindent 2 }}
  variables:
    {{- include "fissile.tenantVariables" . | nindent 4 }}
    - name: references
      expression: {{ include "fissile.cel" `
        [{'at': dyn('spec.environment'), 'it': object.?spec.?environment.orValue(dyn(null))}]
        + (request.resource.resource != 'functions' ? [] :
          [{'at': dyn('spec.package.packageref'), 'it': object.?spec[?'package'].?packageref.orValue(dyn(null))}]
          + items(object.?spec.?secrets).map(item,
            {'at': dyn('spec.secrets[' + string(object.spec.secrets.indexOf(item)) + ']'), 'it': dyn(item)})
          + items(object.?spec.?configmaps).map(item,
            {'at': dyn('spec.configmaps[' + string(object.spec.configmaps.indexOf(item)) + ']'), 'it': dyn(item)}))` }}
    - name: foreign
      expression: {{ include "fissile.cel" `variables.references.filter(x,
        isSet(x.it[?'namespace']) && !(x.it['namespace'] in ['', request.namespace]))` }}
  validations:
    - expression: "!variables.isTenant || size(variables.foreign) == 0"
      messageExpression: >-
        string(variables.foreign[0].at) + '.namespace: cannot refer to namespace '
        + strings.quote(string(variables.foreign[0].it['namespace'])) + ' from namespace ' + strings.quote(request.namespace)

{{ include "fissile.policy" (list . "paths" "Deny") }}
spec:
  failurePolicy: Fail
  {{- include "fissile.matchNewSpecs" (list "httptriggers") | nindent 2 }}
  variables:
    {{- include "fissile.tenantVariables" . | nindent 4 }}
    {{- range list "relativeurl" "prefix" }}
    - name: {{ . }}
      expression: {{ printf "variables.isTenant && isSet(object.?spec.?%s) ? string(object.spec.%s) : ''" . . | include "fissile.cel" }}
    {{- end }}
  validations:
    - expression: "!variables.isTenant || variables.relativeurl != '' || variables.prefix != ''"
      message: "spec.relativeurl: is required unless prefix is set"
    {{- range list "relativeurl" "prefix" }}
    {{- $path := print "variables." . }}
    {{- $start := printf "'spec.%s: ' + strings.quote(%s)" . $path }}
    - expression: {{ $path }} == '' || {{ $path }}.startsWith('/')
      messageExpression: {{ printf `%s + " must start with '/'"` $start | quote }}
    - expression: {{ $path }} != '/'
      message: "spec.{{ . }}: must be more than '/'"
    - expression: "!('..' in {{ $path }}.split('/'))"
      messageExpression: {{ printf `%s + " must not have a '..' segment"` $start | quote }}
    - expression: >-
        !({{ $path }} in ['/router-healthz', '/readyz', '/_version', '/auth/login'])
        && !{{ $path }}.startsWith('/fission-function/')
      messageExpression: {{ printf `%s + " is reserved for the router"` $start | quote }}
    {{- end }}

{{- /* An overlay or a Function can name any Secret, and its type shows only here. */}}
{{ include "fissile.policy" (list . "token-secrets" "Deny") }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [secrets]
  matchConditions:
    - name: token-of-a-fetcher
      expression: >-
        object.?type.orValue('') == 'kubernetes.io/service-account-token'
        && object.metadata.?annotations[?'kubernetes.io/service-account.name'].orValue('') in ['fission-fetcher', 'fission-builder']
    - name: new-account
      expression: >-
        oldObject == null || oldObject.metadata.?annotations[?'kubernetes.io/service-account.name']
        != object.metadata.?annotations[?'kubernetes.io/service-account.name']
  variables:
    {{- include "fissile.tenantVariables" . | nindent 4 }}
  validations:
    - expression: >-
        !variables.isTenant && !(request.namespace in {{ include "fissile.placementNamespaces" . | splitList "," | compact | toJson }})
      message: "type: a Secret may not hold a token of fission-fetcher or fission-builder, since function code could mount it"

{{- if .Values.admissionPolicies.warnOutsideTenants }}
{{ include "fissile.policy" (list . "not-a-tenant" "Warn") }}
spec:
  failurePolicy: Ignore
  {{- include "fissile.matchNewSpecs" (list "environments" "packages" "functions" "functionaliases" "canaryconfigs" "httptriggers" "timetriggers" "messagequeuetriggers" "kuberneteswatchtriggers" "routepolicies") | nindent 2 }}
  variables:
    {{- include "fissile.tenantVariables" . | nindent 4 }}
    - name: isAnotherInstalls
      expression: >-
        dyn(namespaceObject).?status.?conditions.orValue([]).exists(condition, condition.type == 'FissionReady'
        && !condition.?message.orValue('').endsWith('(Fissile release {{ .Release.Name }})'))
  validations:
    - expression: variables.isTenant || variables.isAnotherInstalls
      {{- $listIt := "add it to the Helm value additionalFissionNamespaces" }}
      {{- $advice := trim .Values.tenantSelector | empty | ternary $listIt (print "it needs labels that match " .Values.tenantSelector) }}
      {{- $reserved := append (include "fissile.placementNamespaces" . | splitList "," | compact) .Release.Namespace }}
      messageExpression: {{ printf `'Fissile will not serve this, since namespace ' + request.namespace + ' is not a tenant: '
        + (request.namespace.startsWith('kube-') || request.namespace in %s ? 'no label can make it one' : %q)`
        (toJson $reserved) (regexReplaceAll `\s+` $advice " ") | include "fissile.cel" }}
{{- end }}
{{- end }}
