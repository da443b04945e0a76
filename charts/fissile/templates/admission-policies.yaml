{{- /* Rules for RoutePolicies and tools. The routers check them again, and close the routes of an invalid policy. */}}
{{- if .Values.admissionPolicies.enabled }}
{{ include "fissile.policy" (list . "route-policies" "Deny") }}
spec:
  failurePolicy: Fail
  {{- include "fissile.matchNewSpecs" (list "routepolicies") | nindent 2 }}
  variables:
    {{- include "fissile.tenantVariables" . | nindent 4 }}
    - name: spec
      expression: "variables.isTenant ? dyn(object).?spec.orValue(dyn({})) : dyn({})"
    - name: keys
      expression: {{ include "fissile.cel" "items(variables.spec.?apiKeys)" }}
    {{- range list "jwt" "rateLimit" }}
    - name: {{ . }}
      expression: {{ printf "isSet(variables.spec.?%s) ? variables.spec.%s : dyn({})" . . | include "fissile.cel" }}
    {{- end }}
  validations:
    {{- range $name, $fields := dict
      "spec" (list "apiKeys" "jwt" "allowedAddresses" "rateLimit" "maxBodyBytes")
      "jwt" (list "issuer" "audiences" "jwks" "requiredClaims")
      "rateLimit" (list "requestsPerSecond" "burst" "by") }}
    {{- $path := eq $name "spec" | ternary "spec" (print "spec." $name) }}
    {{- $unknown := printf "variables.%s.filter(field, !(field in %s))" $name (toJson $fields) }}
    - expression: {{ printf "size(%s) == 0" $unknown | quote }}
      messageExpression: {{ printf "'%s.' + string(%s[0]) + ': is unknown; the fields are %s'" $path $unknown (join ", " $fields) | quote }}
    {{- end }}
    {{- range list "apiKeys" "jwt" "allowedAddresses" "rateLimit" }}
    - expression: variables.spec.all(field, field != '{{ . }}' || variables.spec[field] != null)
      message: "spec.{{ . }}: is blank; fill it in or remove it"
    {{- end }}
    - expression: size(variables.keys) <= 5000
      message: "spec.apiKeys: may have 5000 entries"
    - expression: variables.keys.all(key, string(key.?name.orValue('')).matches('^[A-Za-z0-9_.@-]{1,63}$'))
      message: "spec.apiKeys: each name must be 1 to 63 letters, digits, '_', '.', '@' and '-'"
    - expression: variables.keys.all(key, string(key.?sha256.orValue('')).trim().matches('^[0-9A-Fa-f]{64}$'))
      message: "spec.apiKeys: each sha256 must be 64 hexadecimal digits: the key's hash, never the key"
    - expression: {{ include "fissile.cel" `items(variables.spec.?allowedAddresses).all(range,
        string(range).trim().matches('^((25[0-5]|(2[0-4]|1?[0-9])?[0-9])[.]){3}(25[0-5]|(2[0-4]|1?[0-9])?[0-9])(/(3[0-2]|[0-2]?[0-9]))?$') ||
        string(range).trim().matches('^[0-9A-Fa-f]*:[0-9A-Fa-f:.]+(/(12[0-8]|(1[01]|[0-9])?[0-9]))?$'))` }}
      message: "spec.allowedAddresses: each entry must be an address or a CIDR range"
    - expression: {{ include "fissile.cel" "!isSet(variables.spec.?jwt) || isSet(variables.jwt.?issuer) && variables.jwt.issuer != ''" }}
      message: "spec.jwt.issuer: is required"
    - expression: {{ include "fissile.cel" "!isSet(variables.spec.?jwt) || size(items(variables.jwt.?audiences)) > 0" }}
      message: "spec.jwt.audiences: needs 1 to 32 names, so that tokens for other services are refused"
    - expression: {{ include "fissile.cel" `!isSet(variables.spec.?rateLimit) || isSet(variables.rateLimit.?requestsPerSecond)
        && variables.rateLimit.requestsPerSecond >= 0.001 && variables.rateLimit.requestsPerSecond <= 1000000` }}
      message: "spec.rateLimit.requestsPerSecond: must be from 0.001 to 1000000"
    - expression: {{ include "fissile.cel" "!isSet(variables.rateLimit.?burst) || variables.rateLimit.burst >= 1 && variables.rateLimit.burst <= 1000000" }}
      message: "spec.rateLimit.burst: must be from 1 to 1000000"
    - expression: {{ include "fissile.cel" "variables.rateLimit.?by.orValue('') != 'principal' || isSet(variables.spec.?apiKeys) || isSet(variables.spec.?jwt)" }}
      message: "spec.rateLimit.by: principal needs spec.apiKeys or spec.jwt"
    - expression: {{ include "fissile.cel" `!isSet(variables.spec.?maxBodyBytes)
        || string(variables.spec.maxBodyBytes).trim().matches('^[0-9]+([.][0-9]+)? ?([kMGTP]|[KMGTP]i)?$')` }}
      message: "spec.maxBodyBytes: must be a size such as 4096 or 1Mi"

{{- /* `kubectl apply` drops a blank field, and removes one that the file no longer has. */}}
{{ include "fissile.policy" (list . "open-policies" "Warn") }}
spec:
  failurePolicy: Ignore
  {{- include "fissile.matchNewSpecs" (list "routepolicies") | nindent 2 }}
  variables:
    {{- include "fissile.tenantVariables" . | nindent 4 }}
    - name: fields
      expression: dyn(object).?spec.orValue(dyn({}))
  validations:
    - expression: >-
        !variables.isTenant || 'apiKeys' in variables.fields || 'jwt' in variables.fields || size(variables.fields) > 0
        && (oldObject == null || !['apiKeys', 'jwt'].exists(field, field in dyn(oldObject).?spec.orValue(dyn({}))))
      message: "this policy has neither apiKeys nor jwt, so its routes are open to callers with no credential"

{{- /* A misspelled annotation would leave the route open. */}}
{{ include "fissile.policy" (list . "policy-annotations" "Warn") }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [fission.io], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [httptriggers, functions]}
  variables:
    {{- include "fissile.tenantVariables" . | nindent 4 }}
    - name: strays
      expression: >-
        dyn(object).metadata.?labels.orValue({}).filter(key, key == 'fissile.io/policy')
        + dyn(object).metadata.?annotations.orValue({}).filter(key,
        request.resource.resource == 'httptriggers' && key.startsWith('fissile.io/') && key != 'fissile.io/policy'
        || key.lowerAscii().matches('^fissi(le|on)[.]io/(route-?)?polic(y|ies)$')
        && (key != 'fissile.io/policy' || request.resource.resource == 'functions'))
  validations:
    - expression: "!variables.isTenant || size(variables.strays) == 0"
      messageExpression: >-
        string(variables.strays[0]) + ' protects nothing here: name a RoutePolicy in the annotation fissile.io/policy of the HTTPTrigger'

{{ include "fissile.policy" (list . "tools" "Warn") }}
spec:
  failurePolicy: Ignore
  {{- include "fissile.matchNewSpecs" (list "functions") | nindent 2 }}
    - name: is-tool
      expression: dyn(object).?spec.?tool.orValue(dyn(null)) != null
  variables:
    {{- include "fissile.tenantVariables" . | nindent 4 }}
  validations:
    - expression: {{ include "fissile.cel" "!variables.isTenant || isSet(object.spec.tool.?description) && string(object.spec.tool.description).trim() != ''" }}
      message: "spec.tool.description: is required, so this Function is not served as a tool"
    - expression: {{ include "fissile.cel" "!variables.isTenant || !isSet(object.spec.tool.?toolName) || string(object.spec.tool.toolName).matches('^[A-Za-z0-9_-]{0,64}$')" }}
      message: "spec.tool.toolName: must be up to 64 letters, digits, '_' and '-', so this Function is invalid"
{{- end }}
