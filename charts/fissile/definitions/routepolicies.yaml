# Generated from crates/fission-api by `UPDATE_CRDS=1 cargo test -p fission-api`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: routepolicies.fissile.io
spec:
  group: fissile.io
  names:
    kind: RoutePolicy
    listKind: RoutePolicyList
    plural: routepolicies
    singular: routepolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.jwt.issuer
      name: Issuer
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
          Who may call the HTTPTriggers that name it in the annotation
          `fissile.io/policy`, and how often.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: >-
              Who may call the HTTPTriggers that name it in the annotation
              `fissile.io/policy`, and how often.
            properties:
              allowedAddresses:
                description: The addresses and CIDR ranges that may call. An empty list admits nobody.
                items:
                  type: string
                nullable: true
                type: array
              apiKeys:
                description: >-
                  The keys that callers may send in `X-API-Key`. An empty list still demands a
                  key or a token.
                items:
                  description: One caller's key.
                  properties:
                    name:
                      description: "The principal that the function sees: up to 63 letters, digits, `_`, `.`, `@` and `-`."
                      nullable: true
                      type: string
                    sha256:
                      description: The key's SHA-256, as 64 hexadecimal digits.
                      nullable: true
                      type: string
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                nullable: true
                type: array
              jwt:
                description: "The tokens that callers may send in `Authorization: Bearer`."
                nullable: true
                properties:
                  audiences:
                    description: The claim `aud` must hold one of these.
                    items:
                      type: string
                    nullable: true
                    type: array
                  issuer:
                    description: >-
                      The claim `iss`. Without `jwks`, it is also the URL at which the keys are
                      discovered.
                    nullable: true
                    type: string
                  jwks:
                    description: The issuer's public keys, as a JSON Web Key Set or its text.
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  requiredClaims:
                    description: Each claim must be this value, or a list that holds it.
                    nullable: true
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              maxBodyBytes:
                description: The largest request body, such as `1Mi` or 4096.
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              rateLimit:
                description: A token bucket in each router.
                nullable: true
                properties:
                  burst:
                    description: "How many requests may come at once. Default: those of one second."
                    minimum: 0
                    nullable: true
                    type: integer
                  by:
                    description: "What has a bucket of its own: each `route` (the default), `principal` or `address`."
                    enum:
                    - ""
                    - route
                    - principal
                    - address
                    type: string
                  requestsPerSecond:
                    description: From 0.001 to 1000000.
                    nullable: true
                    type: number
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
