# Generated from crates/fission-api by `UPDATE_CRDS=1 cargo test -p fission-api`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: canaryconfigs.fission.io
spec:
  group: fission.io
  names:
    kind: CanaryConfig
    listKind: CanaryConfigList
    plural: canaryconfigs
    singular: canaryconfig
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.trigger
      name: Trigger
      type: string
    - jsonPath: .status.status
      name: Status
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
        description: >-
          Moves calls from an old function or version to a new one in steps, and back if
          too many fail.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: >-
              Moves calls from an old function or version to a new one in steps, and back if
              too many fail.
            properties:
              duration:
                description: The least time that a step lasts, such as `30s`. Default `2m`.
                nullable: true
                type: string
              failureType:
                description: Only `status-code`.
                nullable: true
                type: string
              failurethreshold:
                description: The percentage of a step's calls that may fail. Default 0.
                nullable: true
                type: integer
              newfunction:
                description: The Function that gains weight. For an alias, it is a FunctionVersion.
                nullable: true
                type: string
              oldfunction:
                description: The Function that loses weight. For an alias, it is a FunctionVersion.
                nullable: true
                type: string
              trigger:
                description: >-
                  An HTTPTrigger with weights, an HTTPTrigger that calls an alias, or a
                  FunctionAlias.
                nullable: true
                type: string
              weightincrement:
                description: The weight that each step moves. Default 20.
                nullable: true
                type: integer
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
              status:
                description: Every state but `pending` is final.
                enum:
                - ""
                - pending
                - succeeded
                - failed
                - aborted
                type: string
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
