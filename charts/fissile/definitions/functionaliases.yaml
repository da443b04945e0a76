# Generated from crates/fission-api by `UPDATE_CRDS=1 cargo test -p fission-api`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: functionaliases.fission.io
spec:
  group: fission.io
  names:
    kind: FunctionAlias
    listKind: FunctionAliasList
    plural: functionaliases
    shortNames:
    - fnalias
    singular: functionalias
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.functionName
      name: Function
      type: string
    - jsonPath: .status.resolvedVersion
      name: Version
      type: string
    - jsonPath: .spec.weight
      name: Weight
      type: integer
    - jsonPath: .spec.secondaryVersion
      name: Secondary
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
        description: A name for one version of a Function, or for two that share the calls.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: A name for one version of a Function, or for two that share the calls.
            properties:
              functionName:
                description: The Function's name.
                nullable: true
                type: string
              packageDigest:
                description: "In place of `version`: the primary is the newest version with this `packageDigest`."
                nullable: true
                type: string
              secondaryVersion:
                description: The FunctionVersion that gets the rest of the calls.
                nullable: true
                type: string
              version:
                description: The primary FunctionVersion, such as `hello-v3`.
                nullable: true
                type: string
              weight:
                description: The primary's share of the calls, from 0 to 100. It needs `secondaryVersion`.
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
              history:
                description: The last ten primary versions, oldest first.
                items:
                  description: A version that an alias has left.
                  properties:
                    packageDigest:
                      description: Its `packageDigest`.
                      nullable: true
                      type: string
                    switchedAt:
                      description: When the alias left it.
                      nullable: true
                      type: string
                    version:
                      description: The FunctionVersion's name.
                      nullable: true
                      type: string
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              resolvedVersion:
                description: The primary version.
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
