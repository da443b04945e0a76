# Generated from crates/fission-api by `UPDATE_CRDS=1 cargo test -p fission-api`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: environments.fission.io
spec:
  group: fission.io
  names:
    kind: Environment
    listKind: EnvironmentList
    plural: environments
    singular: environment
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.runtime.image
      name: Image
      type: string
    - jsonPath: .spec.poolsize
      name: Pool
      type: integer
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
        description: "A language runtime: the image that functions run in, and the one that builds them."
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: "A language runtime: the image that functions run in, and the one that builds them."
            properties:
              allowAccessToExternalNetwork:
                description: Under Istio, asks for pods without its sidecar.
                nullable: true
                type: boolean
              allowedFunctionsPerContainer:
                description: Whether a pod holds one function (the default) or all of the Environment's.
                enum:
                - ""
                - single
                - infinite
                type: string
              builder:
                description: The container that turns source into a deployment archive.
                nullable: true
                properties:
                  command:
                    description: The build command, for Packages that name none.
                    nullable: true
                    type: string
                  container:
                    description: A Kubernetes container, merged into the builder container.
                    nullable: true
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  image:
                    description: The image to build in. Without one, nothing can be built.
                    nullable: true
                    type: string
                  podspec:
                    description: A Kubernetes pod spec, merged into the builder's pod. Containers merge by name.
                    nullable: true
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              imagepullsecret:
                description: The Secret with which to pull the images.
                nullable: true
                type: string
              keeparchive:
                description: Hand a zip to the runtime as a file, without unpacking it. A jar needs this.
                nullable: true
                type: boolean
              poolsize:
                description: How many warm pods to keep. Versions 1 and 2 always keep 3.
                minimum: 0
                nullable: true
                type: integer
              resources:
                description: Requests and limits of the runtime container.
                nullable: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              runtime:
                description: The container that runs functions.
                nullable: true
                properties:
                  container:
                    description: A Kubernetes container, merged into the runtime container.
                    nullable: true
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  image:
                    description: An image whose server listens on port 8888.
                    nullable: true
                    type: string
                  podspec:
                    description: A Kubernetes pod spec, merged into the function's pod. Containers merge by name.
                    nullable: true
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              terminationGracePeriod:
                description: Seconds that a pod is given to stop.
                minimum: 0
                nullable: true
                type: integer
              version:
                description: >-
                  1 loads a single file. 2 adds archives, entry points and builds. 3 adds
                  `poolsize`.
                enum:
                - 1
                - 2
                - 3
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
