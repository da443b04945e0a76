# Generated from crates/fission-api by `UPDATE_CRDS=1 cargo test -p fission-api`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: messagequeuetriggers.fission.io
spec:
  group: fission.io
  names:
    kind: MessageQueueTrigger
    listKind: MessageQueueTriggerList
    plural: messagequeuetriggers
    singular: messagequeuetrigger
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.messageQueueType
      name: Type
      type: string
    - jsonPath: .spec.topic
      name: Topic
      type: string
    - jsonPath: .spec.functionref.name
      name: Function
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: Calls a function with each message of a topic.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Calls a function with each message of a topic.
            properties:
              contentType:
                description: The Content-Type that the function sees. By default it is the message's.
                nullable: true
                type: string
              cooldownPeriod:
                description: Has no effect.
                nullable: true
                type: integer
              errorTopic:
                description: Gets each message that has failed for good.
                nullable: true
                type: string
              functionref:
                description: The function or functions to call, in the trigger's namespace.
                nullable: true
                properties:
                  alias:
                    description: "For type `name`: a FunctionAlias of the function, to call in place of its current spec."
                    nullable: true
                    type: string
                  functionweights:
                    additionalProperties:
                      type: integer
                    description: Each function's share of the calls, for type `function-weights`.
                    nullable: true
                    type: object
                  name:
                    description: The function, for type `name`.
                    nullable: true
                    type: string
                  type:
                    description: Whether `name` (the default) or `functionweights` says what to call.
                    enum:
                    - ""
                    - name
                    - function-weights
                    type: string
                  version:
                    description: "For type `name`: a FunctionVersion of the function, such as `hello-v3`, to call likewise."
                    nullable: true
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
              maxReplicaCount:
                description: >-
                  How many of a broker's messages are worked on at once, times the key
                  `concurrent`. Default 100.
                nullable: true
                type: integer
              maxRetries:
                description: How often a failed message is tried again. Default 0.
                nullable: true
                type: integer
              messageQueueType:
                description: "`kafka`, `nats-jetstream`, `rabbitmq`, `redis` or `aws-sqs-queue` for a broker, or `statestore` for a topic of this namespace."
                nullable: true
                type: string
              metadata:
                additionalProperties:
                  type: string
                description: The broker's address and options.
                nullable: true
                type: object
              minReplicaCount:
                description: Has no effect.
                nullable: true
                type: integer
              mqtkind:
                description: "`keda` reads the broker that metadata names, and `fission` the install's Kafka."
                nullable: true
                type: string
              podspec:
                description: Resources and scheduling for the pod that reads the broker.
                nullable: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              pollingInterval:
                description: The seconds between two measurements of a broker's lag. Default 30.
                nullable: true
                type: integer
              respTopic:
                description: Gets the body of each successful response.
                nullable: true
                type: string
              secret:
                description: A Secret whose keys are added to metadata.
                nullable: true
                type: string
              topic:
                description: The topic, subject, queue or list to read.
                nullable: true
                type: string
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            description: What the control plane has observed.
            properties:
              conditions:
                description: One entry for each aspect of the object's state.
                items:
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause, for people.
                      type: string
                    observedGeneration:
                      description: The generation that was looked at.
                      type: integer
                    reason:
                      description: The cause, in one word for programs.
                      type: string
                    status:
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The aspect, such as Ready.
                      type: string
                  required:
                  - type
                  - status
                  - lastTransitionTime
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                nullable: true
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        type: object
        x-kubernetes-preserve-unknown-fields: true
    served: true
    storage: true
    subresources:
      status: {}
