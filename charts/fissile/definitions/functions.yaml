# Generated from crates/fission-api by `UPDATE_CRDS=1 cargo test -p fission-api`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: functions.fission.io
spec:
  group: fission.io
  names:
    kind: Function
    listKind: FunctionList
    plural: functions
    shortNames:
    - fn
    singular: function
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.environment.name
      name: Environment
      type: string
    - jsonPath: .spec.package.packageref.name
      name: Package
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
        description: Code, the Environment it runs in, and how it scales.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Code, the Environment it runs in, and how it scales.
            properties:
              InvokeStrategy:
                description: How calls reach the function.
                nullable: true
                properties:
                  ExecutionStrategy:
                    description: Where the function's pods come from, and how many there are.
                    nullable: true
                    properties:
                      ExecutorType:
                        description: "`poolmgr` (the default) takes warm pods, `newdeploy` has a Deployment, `container` runs an image."
                        enum:
                        - ""
                        - poolmgr
                        - newdeploy
                        - container
                        type: string
                      MaxScale:
                        description: The most replicas. Not for `poolmgr`.
                        nullable: true
                        type: integer
                      MinScale:
                        description: The fewest replicas. Not for `poolmgr`.
                        nullable: true
                        type: integer
                      SpecializationTimeout:
                        description: Seconds that loading the code may take. At least 120.
                        nullable: true
                        type: integer
                      TargetCPUPercent:
                        description: The CPU use at which to add replicas. Not for `poolmgr`.
                        nullable: true
                        type: integer
                      hpaBehavior:
                        description: The `behavior` of an autoscaling/v2 HorizontalPodAutoscaler.
                        nullable: true
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      hpaMetrics:
                        description: The `metrics` of an autoscaling/v2 HorizontalPodAutoscaler.
                        items:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        nullable: true
                        type: array
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  StrategyType:
                    description: Only `execution`.
                    enum:
                    - ""
                    - execution
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
              concurrency:
                description: The most pods that `poolmgr` gives the function. Default 500.
                nullable: true
                type: integer
              configmaps:
                description: ConfigMaps whose keys appear as files under `/configs/<namespace>/<name>`.
                items:
                  description: A Secret or ConfigMap in the same namespace.
                  properties:
                    mountPath:
                      description: The folder for its files, relative to `/secrets` or `/configs`.
                      nullable: true
                      type: string
                    name:
                      description: The object's name.
                      type: string
                    namespace:
                      description: Empty, or the Function's namespace.
                      nullable: true
                      type: string
                  required:
                  - name
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                nullable: true
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              env:
                description: >-
                  Environment variables, as in a container. `valueFrom` may name a Secret or a
                  ConfigMap.
                items:
                  description: An environment variable.
                  properties:
                    name:
                      description: The variable's name.
                      nullable: true
                      type: string
                    value:
                      description: Its value. Quote a number or a boolean.
                      nullable: true
                      type: string
                    valueFrom:
                      description: "In place of `value`: a `secretKeyRef` or a `configMapKeyRef`, with a `name` and a `key`."
                      nullable: true
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                nullable: true
                type: array
              envFrom:
                description: >-
                  Secrets and ConfigMaps whose keys become environment variables, as in a
                  container.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                nullable: true
                type: array
              environment:
                description: The Environment to run in.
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
              functionTimeout:
                description: Seconds that one call may take. Default 60.
                nullable: true
                type: integer
              idletimeout:
                description: >-
                  Seconds after which an unused pod is removed. Default 120, or 60 for
                  `container`.
                nullable: true
                type: integer
              invocation:
                description: >-
                  What happens to the function's asynchronous calls. It is fixed for a call when
                  that is stored.
                nullable: true
                properties:
                  maxAge:
                    description: >-
                      How long a call may wait and be retried, such as `30m`. Default `6h`, at most
                      `168h`.
                    nullable: true
                    type: string
                  onFailure:
                    description: Gets a record of each call that fails for good.
                    nullable: true
                    properties:
                      function:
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
                      topic:
                        description: A topic of this namespace.
                        nullable: true
                        properties:
                          messageQueueType:
                            description: Only `statestore`, which is the default.
                            nullable: true
                            type: string
                          topic:
                            description: The topic's name.
                            nullable: true
                            type: string
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  onSuccess:
                    description: Gets a record of each call that succeeds.
                    nullable: true
                    properties:
                      function:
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
                      topic:
                        description: A topic of this namespace.
                        nullable: true
                        properties:
                          messageQueueType:
                            description: Only `statestore`, which is the default.
                            nullable: true
                            type: string
                          topic:
                            description: The topic's name.
                            nullable: true
                            type: string
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  retry:
                    description: When a failed call is tried again.
                    nullable: true
                    properties:
                      backoffBase:
                        description: >-
                          The pause after the first attempt. It doubles after each further one. Default
                          `1s`.
                        nullable: true
                        type: string
                      backoffCap:
                        description: The longest pause. Default `5m`.
                        nullable: true
                        type: string
                      jitter:
                        description: Shortens each pause by up to a half, at random. Default true.
                        nullable: true
                        type: boolean
                      maxAttempts:
                        description: How often the function may run, the first time included. Default 3.
                        nullable: true
                        type: integer
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              onceOnly:
                description: Use each pod for a single call.
                nullable: true
                type: boolean
              package:
                description: The code to run.
                nullable: true
                properties:
                  functionName:
                    description: The entry point, in the form that the Environment's server expects.
                    nullable: true
                    type: string
                  packageref:
                    description: The Package that holds the code.
                    nullable: true
                    properties:
                      name:
                        description: The Package's name.
                        nullable: true
                        type: string
                      namespace:
                        description: Empty, or the Function's namespace.
                        nullable: true
                        type: string
                      resourceversion:
                        description: Written by the CLI to signal a change. It does not pin the Package.
                        nullable: true
                        type: string
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              podspec:
                description: The Kubernetes pod spec of a `container` function.
                nullable: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              provisionedConcurrency:
                description: Keeps pods loaded before any call. Only for `poolmgr`.
                nullable: true
                properties:
                  target:
                    description: How many pods to keep while no window is open.
                    nullable: true
                    type: integer
                  windows:
                    description: The largest target of the open windows replaces `target`, even if it is 0.
                    items:
                      description: A recurring time with a target of its own.
                      properties:
                        duration:
                          description: How long it stays open, such as `8h`.
                          nullable: true
                          type: string
                        name:
                          description: Only informative.
                          nullable: true
                          type: string
                        start:
                          description: When it opens, as a cron schedule. It may begin with `CRON_TZ=`.
                          nullable: true
                          type: string
                        target:
                          description: How many pods to keep while it is open.
                          nullable: true
                          type: integer
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    nullable: true
                    type: array
                type: object
                x-kubernetes-preserve-unknown-fields: true
              requestsPerPod:
                description: Calls that one pod serves at a time. Default 1.
                nullable: true
                type: integer
              resources:
                description: Requests and limits, in place of the Environment's. Not for `poolmgr`.
                nullable: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              retainPods:
                description: How many pods stay however long they are idle.
                nullable: true
                type: integer
              secrets:
                description: Secrets whose keys appear as files under `/secrets/<namespace>/<name>`.
                items:
                  description: A Secret or ConfigMap in the same namespace.
                  properties:
                    mountPath:
                      description: The folder for its files, relative to `/secrets` or `/configs`.
                      nullable: true
                      type: string
                    name:
                      description: The object's name.
                      type: string
                    namespace:
                      description: Empty, or the Function's namespace.
                      nullable: true
                      type: string
                  required:
                  - name
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                nullable: true
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              streaming:
                description: If present, even empty, responses are long-lived streams.
                nullable: true
                properties:
                  idleTimeoutSeconds:
                    description: Seconds of silence that end a stream. Default 60.
                    minimum: 0
                    nullable: true
                    type: integer
                  maxDurationSeconds:
                    description: Seconds that a stream may last. No limit by default.
                    minimum: 0
                    nullable: true
                    type: integer
                  protocol:
                    description: The kind of stream. Default `auto`.
                    enum:
                    - ""
                    - auto
                    - sse
                    - chunked
                    - websocket
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
              tool:
                description: If present, describes the function as an MCP tool.
                nullable: true
                properties:
                  alias:
                    description: A FunctionAlias of the function, to call in place of its current spec.
                    nullable: true
                    type: string
                  description:
                    description: What the tool does.
                    nullable: true
                    type: string
                  inputSchema:
                    description: The JSON Schema of the tool's input. Its type must be `object`.
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  toolName:
                    description: "The name that clients see: up to 64 letters, digits, `_` and `-`. Default `NAMESPACE-FUNCTION`."
                    nullable: true
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
              versioning:
                description: When versions of the function are published, and how many are kept.
                nullable: true
                properties:
                  mode:
                    description: "`auto` (the default) publishes each change, and `manual` only on request."
                    enum:
                    - ""
                    - auto
                    - manual
                    type: string
                  retain:
                    description: How many of the newest versions to keep, beside those in use. Default 10.
                    nullable: true
                    type: integer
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
              provisionedReady:
                description: The provisioned pods that are loaded.
                type: integer
              provisionedSpecTarget:
                description: The pods that the spec asks for now.
                type: integer
              provisionedTarget:
                description: The pods to provision now, within `concurrency`.
                type: integer
              servingPackageGeneration:
                description: The Package's generation in that rollout.
                type: integer
              servingRevision:
                description: The revision of the last rollout that has ended.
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
