# Generated from crates/fission-api by `UPDATE_CRDS=1 cargo test -p fission-api`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: timetriggers.fission.io
spec:
  group: fission.io
  names:
    kind: TimeTrigger
    listKind: TimeTriggerList
    plural: timetriggers
    singular: timetrigger
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.cron
      name: Cron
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
        description: Calls a function on a schedule.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Calls a function on a schedule.
            properties:
              cron:
                description: >-
                  Five cron fields, six with seconds first, or a form such as `@hourly` or
                  `@every 90s`.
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
              method:
                description: The HTTP method of the call. Default POST.
                nullable: true
                type: string
              subpath:
                description: The path that the function sees. Default `/`.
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
