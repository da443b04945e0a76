{{- /* Rules for asynchronous calls and their triggers. The servers check them again. */}}
{{- if .Values.admissionPolicies.enabled }}
{{- $topic := `'^[A-Za-z0-9][A-Za-z0-9._-]{0,248}$'` }}
{{- $topicCause := "is not a valid topic: use up to 249 letters, digits, '.', '_' and '-', and start with a letter or a digit" }}
{{ include "fissile.policy" (list . "invocation" "Deny") }}
spec:
  failurePolicy: Fail
  {{- include "fissile.matchNewSpecs" (list "functions") | nindent 2 }}
    - name: has-invocation
      expression: dyn(object).?spec.?invocation.orValue(dyn(null)) != null
  variables:
    {{- include "fissile.tenantVariables" . | nindent 4 }}
    - name: it
      expression: "variables.isTenant ? dyn(object).spec.invocation : dyn({})"
  validations:
    {{- range $field := list "maxAge" "retry.backoffBase" "retry.backoffCap" }}
    {{- $value := print "variables.it.?" (replace "." ".?" $field) }}
    - expression: {{ printf `!isSet(%s) || [string(%s.value())].all(text, text == ''
        || text.matches('^([0-9]+([.][0-9]+)?(d|h|m|s|ms))+$') && (text.contains('d')
        || duration(text) >= duration('1ms') && duration(text) <= duration('168h')))` $value $value | include "fissile.cel" }}
      message: "spec.invocation.{{ $field }}: is not a duration from 1ms to 168h, such as 30s or 1h30m"
    {{- end }}
    - expression: {{ include "fissile.cel" "!isSet(variables.it.?retry.?maxAttempts) || variables.it.retry.maxAttempts >= 0" }}
      message: "spec.invocation.retry.maxAttempts: must not be negative"
    {{- range $field := list "onSuccess" "onFailure" }}
    {{- $at := print "variables.it.?" $field }}
    - expression: {{ printf "!(isSet(%s.?function.?name) && isSet(%s.?topic.?topic))" $at $at | include "fissile.cel" }}
      message: "spec.invocation.{{ $field }}: needs either function or topic"
    - expression: {{ printf "!isSet(%s.?topic.?messageQueueType) || string(%s.topic.messageQueueType.value()).lowerAscii() in ['', 'statestore']" $at $at | include "fissile.cel" }}
      message: "spec.invocation.{{ $field }}.topic.messageQueueType: must be statestore"
    - expression: {{ printf "!isSet(%s.?topic.?topic) || string(%s.topic.topic.value()).matches(%s)" $at $at $topic | include "fissile.cel" }}
      message: "spec.invocation.{{ $field }}.topic.topic: {{ $topicCause }}"
    {{- end }}
{{ include "fissile.policy" (list . "event-triggers" "Deny") }}
spec:
  failurePolicy: Fail
  {{- include "fissile.matchNewSpecs" (list "kuberneteswatchtriggers" "messagequeuetriggers") | nindent 2 }}
  variables:
    {{- include "fissile.tenantVariables" . | nindent 4 }}
    - name: spec
      expression: dyn(object).spec
    {{- range $name, $field := dict "watched" "namespace" "kind" "type" "queue" "messageQueueType" "topic" "topic" "respTopic" "respTopic" "errorTopic" "errorTopic" "mqtkind" "mqtkind" }}
    - name: {{ $name }}
      expression: {{ printf "isSet(variables.spec[?'%s']) ? string(variables.spec['%s']) : ''" $field $field | include "fissile.cel" }}
    {{- end }}
    - name: isWatch
      expression: variables.isTenant && request.resource.resource == 'kuberneteswatchtriggers'
    - name: isReader
      expression: variables.isTenant && variables.queue.lowerAscii() == 'statestore'
    - name: isBroker
      expression: variables.isTenant && variables.queue.lowerAscii().trim() in {{ include "fissile.brokerTypes" . }}
  validations:
    - expression: "!variables.isBroker || variables.topic != ''"
      message: "spec.topic: is required"
    - expression: "!variables.isBroker || variables.mqtkind.lowerAscii() in ['', 'keda', 'fission']"
      message: "spec.mqtkind: must be keda or fission"
    - expression: "!variables.isBroker || variables.mqtkind.lowerAscii() != 'fission' || variables.queue.lowerAscii().trim() == 'kafka'"
      message: "spec.mqtkind: must be keda, because the kind fission reads only Kafka"
    {{- range list "maxRetries" "maxReplicaCount" }}
    - expression: {{ printf "!variables.isBroker || !isSet(variables.spec.?%s) || variables.spec.%s >= 0" . . | include "fissile.cel" }}
      message: "spec.{{ . }}: must not be negative"
    {{- end }}
    - expression: "!variables.isWatch || variables.watched in ['', request.namespace]"
      messageExpression: >-
        'spec.namespace: cannot refer to namespace ' + strings.quote(variables.watched) + ' from namespace ' + strings.quote(request.namespace)
    - expression: "!variables.isWatch || variables.kind.lowerAscii() in ['pod', 'service', 'replicationcontroller', 'job']"
      messageExpression: "'spec.type: ' + strings.quote(variables.kind) + ' is not pod, service, replicationcontroller or job'"
    {{- range $field := list "topic" "respTopic" "errorTopic" }}
    - expression: "!variables.isReader || {{ if ne $field "topic" }}variables.{{ $field }} == '' || {{ end }}variables.{{ $field }}.matches({{ $topic }})"
      message: "spec.{{ $field }}: {{ $topicCause }}"
    {{- if ne $field "topic" }}
    - expression: "!(variables.isReader || variables.isBroker) || variables.{{ $field }} == '' || variables.{{ $field }} != variables.topic"
      message: "spec.{{ $field }}: must differ from spec.topic"
    {{- end }}
    {{- end }}
{{- end }}
