{{- /*
Warns of mistakes that leave a resource Ready. A refusal would stop `fission spec apply` halfway,
and the CRDs keep unknown fields so that a newer Fission's resources can be stored.
*/}}

{{- /*
Takes (list schema value path), where `value` is CEL. Gives CEL for the paths of the value's unknown
fields. As in the servers, a blank field counts as absent.
*/}}
{{- define "fissile.unknownFields" -}}
{{- $schema := index . 0 }}
{{- $value := index . 1 }}
{{- $path := index . 2 }}
{{- if $schema.items }}
(type({{ $value }}) != list ? [] : {{ $value }}.map(item,
  {{ include "fissile.unknownFields" (list $schema.items "item" (print (trimSuffix "." $path) "[].")) }}
).filter(paths, size(paths) > 0)[?0].orValue([]))
{{- else }}
(type({{ $value }}) != map ? [] : {{ $value }}.filter(key, !(key in {{ keys $schema.properties | sortAlpha | toJson }})
  && ![dyn(null), dyn(''), dyn([]), dyn({})].exists(blank, blank == {{ $value }}[key])).map(key, '{{ $path }}' + string(key))
  {{- range $name, $field := omit $schema.properties "status" }}
  {{- if or $field.properties (get $field "items" | default dict).properties }}
  + ('{{ $name }}' in {{ $value }} ? {{ include "fissile.unknownFields" (list $field (printf "%s['%s']" $value $name) (print $path $name ".")) }} : [])
  {{- end }}
  {{- end }})
{{- end }}
{{- end }}

{{- if .Values.admissionPolicies.enabled }}
{{- $schemas := dict }}
{{- range $path, $_ := .Files.Glob "definitions/*.yaml" }}
{{- $crd := ($.Files.Get $path | fromYaml).spec }}
{{- $_ := set $schemas $crd.names.plural (first $crd.versions).schema.openAPIV3Schema }}
{{- end }}
{{ include "fissile.policy" (list . "unknown-fields" "Warn") }}
spec:
  failurePolicy: Ignore
  {{- include "fissile.matchNewSpecs" (keys $schemas | sortAlpha) | nindent 2 }}
  variables:
    {{- include "fissile.tenantVariables" . | nindent 4 }}
    {{- range $plural, $schema := $schemas }}
    - name: {{ $plural }}
      expression: {{ include "fissile.unknownFields" (list $schema "dyn(object)" "") | include "fissile.cel" }}
    {{- end }}
    - name: unknown
      expression: >-
        {{- range $plural, $_ := $schemas }}
        request.resource.resource == '{{ $plural }}' ? dyn(variables.{{ $plural }}) :
        {{- end }}
        dyn([])
  validations:
    - expression: "!variables.isTenant || size(variables.unknown) == 0"
      messageExpression: >-
        'unknown, so without effect: ' + variables.unknown.map(path, string(path)).join(', ')
        + '. To list the fields: kubectl explain ' + string(request.resource.resource) + '.spec'

{{ include "fissile.policy" (list . "route-mistakes" "Warn") }}
spec:
  failurePolicy: Ignore
  {{- include "fissile.matchNewSpecs" (list "httptriggers") | nindent 2 }}
  variables:
    {{- include "fissile.tenantVariables" . | nindent 4 }}
    - name: spec
      expression: dyn(object).spec
  validations:
    - expression: {{ include "fissile.cel" `!variables.isTenant || items(variables.spec.?methods).exists(method, method != '')
        || isSet(variables.spec.?method) && variables.spec.method != ''` }}
      message: "spec.methods: is empty, so every call gets 405. List the methods, as in `methods: [GET]`"
    {{- range $field := list "relativeurl" "prefix" }}
    {{- range $pattern, $advice := dict
      "/(:[A-Za-z0-9_:]+|<[A-Za-z0-9_:]+>)(/|$)" "a segment like :id or <id> matches only those characters. Write a variable as {id}"
      "/[*][*]?(/|$)" "a * matches only itself. Write {name} for one segment, or use spec.prefix without a * for all paths below one" }}
    - expression: {{ printf "!variables.isTenant || !isSet(variables.spec.?%s) || !string(variables.spec.%s).matches('%s')" $field $field $pattern | include "fissile.cel" }}
      message: {{ printf "spec.%s: %s" $field $advice | quote }}
    {{- end }}
    {{- end }}
{{- end }}
