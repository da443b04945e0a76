# Generated from crates/fission-api by `UPDATE_CRDS=1 cargo test -p fission-api`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: httptriggers.fission.io
spec:
  group: fission.io
  names:
    kind: HTTPTrigger
    listKind: HTTPTriggerList
    plural: httptriggers
    singular: httptrigger
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.host
      name: Host
      type: string
    - jsonPath: .spec.relativeurl
      name: Path
      type: string
    - jsonPath: .spec.prefix
      name: Prefix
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
        description: Sends matching HTTP requests to a function.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Sends matching HTTP requests to a function.
            properties:
              corsConfig:
                description: Which other origins a browser may call from.
                nullable: true
                properties:
                  allowCredentials:
                    description: Allow cookies and other credentials. Not with origin `*`.
                    nullable: true
                    type: boolean
                  allowHeaders:
                    description: Request headers to allow.
                    items:
                      type: string
                    nullable: true
                    type: array
                  allowMethods:
                    description: Methods to allow. The trigger's own by default.
                    items:
                      type: string
                    nullable: true
                    type: array
                  allowOrigins:
                    description: Origins such as `https://example.com`, or `*` for all.
                    items:
                      type: string
                    nullable: true
                    type: array
                  exposeHeaders:
                    description: Response headers that scripts may read.
                    items:
                      type: string
                    nullable: true
                    type: array
                  maxAge:
                    description: How long a browser may remember a preflight, such as `10m`.
                    nullable: true
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
              createingress:
                description: Asks for an Ingress as `ingressconfig` describes it.
                nullable: true
                type: boolean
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
              host:
                description: Match only requests for this host.
                nullable: true
                type: string
              ingressconfig:
                description: The Ingress that `createingress` asks for.
                nullable: true
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: Annotations for the Ingress.
                    nullable: true
                    type: object
                  host:
                    description: The host of the rule. Empty or `*` for any.
                    nullable: true
                    type: string
                  path:
                    description: The path of the rule.
                    nullable: true
                    type: string
                  tls:
                    description: The Secret that holds the certificate.
                    nullable: true
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
              invocationMode:
                description: With `async`, every call is stored and answered with 202. Default `sync`.
                enum:
                - ""
                - sync
                - async
                type: string
              keepPrefix:
                description: Leave the prefix in the path that the function sees.
                nullable: true
                type: boolean
              method:
                description: One more method to match, beside `methods`.
                enum:
                - ""
                - GET
                - HEAD
                - POST
                - PUT
                - PATCH
                - DELETE
                - CONNECT
                - OPTIONS
                - TRACE
                type: string
              methods:
                description: The methods to match. With none here or in `method`, nothing matches.
                items:
                  enum:
                  - ""
                  - GET
                  - HEAD
                  - POST
                  - PUT
                  - PATCH
                  - DELETE
                  - CONNECT
                  - OPTIONS
                  - TRACE
                  type: string
                nullable: true
                type: array
              prefix:
                description: Matches this path and all below it. It wins over `relativeurl`.
                nullable: true
                type: string
              relativeurl:
                description: >-
                  The whole path to match. It may hold variables, as in `/users/{id}` or
                  `/{id:[0-9]+}`.
                nullable: true
                type: string
              routeConfig:
                description: Asks for an Ingress or an HTTPRoute. It wins over `createingress`.
                nullable: true
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: Annotations for the Ingress or HTTPRoute.
                    nullable: true
                    type: object
                  gateway:
                    description: Settings for provider `gateway`.
                    nullable: true
                    properties:
                      parentRefs:
                        description: The Gateways to attach to.
                        items:
                          properties:
                            name:
                              description: The Gateway's name.
                              nullable: true
                              type: string
                            namespace:
                              description: The Gateway's namespace.
                              nullable: true
                              type: string
                            port:
                              description: Attach only to listeners on this port.
                              minimum: 1
                              nullable: true
                              type: integer
                            sectionName:
                              description: Attach only to the listener of this name.
                              nullable: true
                              type: string
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        nullable: true
                        type: array
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  hostnames:
                    description: The hosts to serve.
                    items:
                      type: string
                    nullable: true
                    type: array
                  path:
                    description: The path prefix to serve.
                    nullable: true
                    type: string
                  provider:
                    description: "`ingress` for an Ingress, `gateway` for an HTTPRoute."
                    enum:
                    - ""
                    - ingress
                    - gateway
                    type: string
                  tls:
                    description: The Secret that holds the certificate. Only for `ingress`.
                    nullable: true
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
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
