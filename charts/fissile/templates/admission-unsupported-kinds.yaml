{{- if .Values.admissionPolicies.enabled }}
{{- $name := print .Release.Name "-unsupported-kinds" }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "fissile.labels" . | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [fission.io]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [kuberneteswatchtriggers, messagequeuetriggers]
  variables:
    {{- include "fissile.tenantVariables" . | nindent 4 }}
    - name: queue
      expression: "string(dyn(object).spec.?messageQueueType.orValue('')).lowerAscii().trim()"
    - name: isBroker
      expression: variables.queue in {{ include "fissile.brokerTypes" . }}
  validations:
    - expression: >-
        !variables.isTenant || request.kind.kind != 'MessageQueueTrigger'
        || variables.isBroker || variables.queue == 'statestore'
      message: "Fissile runs only MessageQueueTriggers of the types {{ include "fissile.brokerTypes" . | fromJsonArray | join ", " }} and statestore: this one is stored, and has no effect"
    {{- if not (include "fissile.eventing.enabled" .) }}
    - expression: "!variables.isTenant || variables.isBroker"
      message: "this trigger is stored, and has no effect until the operator sets the Helm value eventing.enabled"
    - expression: "!variables.isTenant || !variables.isBroker || dyn(object).spec.?errorTopic.orValue('') != ''"
      message: "this install keeps no dead letters, so without spec.errorTopic a message that fails stays unacknowledged"
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "fissile.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  # A refusal would stop `fission spec apply` halfway through a project that holds one of these.
  validationActions: [Warn]
{{- end }}
