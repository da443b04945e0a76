# Generated from crates/fission-api by `UPDATE_CRDS=1 cargo test -p fission-api`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: packages.fission.io
spec:
  group: fission.io
  names:
    kind: Package
    listKind: PackageList
    plural: packages
    shortNames:
    - pkg
    singular: package
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.environment.name
      name: Environment
      type: string
    - jsonPath: .status.buildstatus
      name: Build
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
        description: "A function's code: ready to run, or source to be built."
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: "A function's code: ready to run, or source to be built."
            properties:
              buildcmd:
                description: The build command, in place of the Environment's.
                nullable: true
                type: string
              deployment:
                description: The code that functions run.
                nullable: true
                properties:
                  checksum:
                    description: If set, content with another checksum is refused.
                    nullable: true
                    properties:
                      sum:
                        description: 64 hexadecimal digits.
                        nullable: true
                        type: string
                      type:
                        description: Only `sha256`.
                        nullable: true
                        type: string
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  literal:
                    description: The content itself, in base64. At most 256 KiB once decoded.
                    nullable: true
                    type: string
                  oci:
                    description: An image that holds the content.
                    nullable: true
                    properties:
                      digest:
                        description: Pins the image, as `sha256:` and 64 hexadecimal digits.
                        nullable: true
                        type: string
                      image:
                        description: The image's reference.
                        nullable: true
                        type: string
                      imagePullSecrets:
                        description: Secrets with which to pull the image.
                        items:
                          properties:
                            name:
                              description: A Secret in the Package's namespace.
                              nullable: true
                              type: string
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        nullable: true
                        type: array
                      subPath:
                        description: The folder in the image that holds the content.
                        nullable: true
                        type: string
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  type:
                    description: Which field holds the archive. Only informative.
                    enum:
                    - ""
                    - literal
                    - url
                    - oci
                    type: string
                  url:
                    description: An http or https address to download the content from.
                    nullable: true
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
              environment:
                description: The Environment that the code is for.
                nullable: true
                properties:
                  name:
                    description: The object's name.
                    nullable: true
                    type: string
                  namespace:
                    description: Empty, or the namespace of the object that refers to it.
                    nullable: true
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
              source:
                description: The source to build.
                nullable: true
                properties:
                  checksum:
                    description: If set, content with another checksum is refused.
                    nullable: true
                    properties:
                      sum:
                        description: 64 hexadecimal digits.
                        nullable: true
                        type: string
                      type:
                        description: Only `sha256`.
                        nullable: true
                        type: string
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  literal:
                    description: The content itself, in base64. At most 256 KiB once decoded.
                    nullable: true
                    type: string
                  oci:
                    description: An image that holds the content.
                    nullable: true
                    properties:
                      digest:
                        description: Pins the image, as `sha256:` and 64 hexadecimal digits.
                        nullable: true
                        type: string
                      image:
                        description: The image's reference.
                        nullable: true
                        type: string
                      imagePullSecrets:
                        description: Secrets with which to pull the image.
                        items:
                          properties:
                            name:
                              description: A Secret in the Package's namespace.
                              nullable: true
                              type: string
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        nullable: true
                        type: array
                      subPath:
                        description: The folder in the image that holds the content.
                        nullable: true
                        type: string
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  type:
                    description: Which field holds the archive. Only informative.
                    enum:
                    - ""
                    - literal
                    - url
                    - oci
                    type: string
                  url:
                    description: An http or https address to download the content from.
                    nullable: true
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            description: What the control plane has observed.
            properties:
              buildlog:
                description: The build's output.
                type: string
              buildstatus:
                description: How far the build has come. `none` means that there is nothing to build.
                enum:
                - ""
                - pending
                - running
                - succeeded
                - failed
                - none
                type: string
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
              lastUpdateTimestamp:
                description: When the build status was last written.
                format: date-time
                nullable: true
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
