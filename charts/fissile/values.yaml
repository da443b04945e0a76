# Tenants

# Namespaces that match this label selector are tenants. Empty: only the static list below.
tenantSelector: fission.io/managed=true
# The static list: tenants that need no label. The second is a list or a comma-separated string.
defaultNamespace: default
additionalFissionNamespaces: []
# Where the function pods and builds of the tenant `default` go. Other tenants' stay in
# their own namespaces. These are created if missing, never deleted, and cannot be tenants.
functionNamespace: ""
builderNamespace: ""
# cluster:   one watch per kind, with cluster-wide rights (none on Secrets or ConfigMaps).
# namespace: watches and rights per tenant. The chart binds the roles in the static list's
#            namespaces, which must exist. An administrator binds them in labelled ones.
watchScope: cluster
# When a tenant leaves, dispatch-remove deletes what Fissile made there and track-only leaves it.
removalStrategy: dispatch-remove

# What each tenant may use; see docs/operators/limits.md. A limit may be `off`. Changes need no restart.
tenantDefaults:
  # These two count on each router.
  callsInFlight: 2000
  queuedCalls: 1500
  pods: 500
  # These defaults are built in, because servers of an older release reject the keys during an upgrade.
  # startsPerSecond: 20
  # callsPerSecond: off
  parallelBuilds: 4
  routes: 5000
  storedBytes: 2Gi
  # These two are built in for the same reason.
  # queuedEvents: 100000
  # queuedEventBytes: 256Mi
  # A pool that is unused for this long goes to zero.
  sleepAfter: 30m
  suspended: false
# Overrides by namespace, and hosts, as in `team-a: {pods: 20, hosts: [api.example.com]}`.
tenants: {}

# Installs the CRDs that are missing and upgrades those that this release made. Fission's own stay
# as they are, and none is ever deleted. Tools that render with `helm template` cannot see what
# exists: there, turn this off to keep Fission's.
installCRDs: true

# Isolation

admissionPolicies:
  # Refuses tenants' unsafe resources when they are applied, and keeps the control plane's own
  # writes inside the tenants. Without it, an unsafe resource is stored and gets a condition.
  enabled: true
  # Has kubectl warn of a Fission resource in a namespace that is no tenant. Turn this off while
  # Fission serves other namespaces of the cluster.
  warnOutsideTenants: true

# Gives each tenant a NetworkPolicy that lets only the control plane reach its function pods.
networkPolicy:
  enabled: true
  # Also closes the control plane's metrics, gRPC and signed ports to tenants.
  controlPlane:
    enabled: true
    # Admits the pods of other namespaces, and those in `default` that Fissile did not make.
    allowOutsideTenants: true
    # More rules, as in a NetworkPolicy's `ingress`.
    extraIngress: []

podSecurity:
  # Sets no user or group on any pod, for a platform that assigns them, such as OpenShift.
  assignedUser: false
  # Says that the cluster enforces Pod Security `restricted` in namespaces with no label for it.
  restrictedByDefault: false

grpc:
  # A caller at 127.0.0.1 is taken for a port-forward, and needs no token. Turn this off, with
  # its like under router and storagesvc, where a sidecar forwards from there; see docs/operators/platforms.md.
  trustLoopback: true

# Images

image:
  # Holds the images executor, router, buildermgr, eventing, storagesvc, fetcher and connector.
  registry: localhost/fissile
  # Empty: the chart's appVersion.
  tag: ""
# For the control plane, the fetcher and Environments' images.
pullPolicy: IfNotPresent
# For the control plane's pods, as in `- name: my-registry`.
imagePullSecrets: []

# Control plane

# A level, or a filter such as `info,executor=debug`.
logLevel: info
podAnnotations: {}
# For each component that names none of its own.
priorityClassName: ""

# Gives the renewals of Leases a priority level of their own in the API server.
flowSchema:
  enabled: true

# How storagesvc reaches S3, fetchers the URLs of Packages, and routers the issuers of tokens.
outbound:
  # Certificates in PEM, trusted as well as the public authorities.
  caBundle: ""
  # Tenants can read these in their pods, a password included.
  httpProxy: ""
  httpsProxy: ""
  # Hosts, domains and CIDR ranges, with commas between.
  noProxy: ""

# One executor leads and the others stand by.
executor:
  replicas: 2
  # Accepted from Fission's values files. Warm pods are kept across restarts either way.
  adoptExistingResources: false
  # The executor signs what it tells a pod to load. The chart makes the key once and keeps it.
  # Tools that render with `helm template` would make a new one each time: give them a Secret
  # whose entry `key` holds 32 or more random characters.
  signingKeySecret: ""
  resources:
    requests: {cpu: 50m, memory: 64Mi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  # For the pod: any field of a pod's securityContext, such as runAsUser.
  securityContext:
    enabled: true
  # With two or more replicas. It takes minAvailable or maxUnavailable, which is 1 by default.
  podDisruptionBudget:
    enabled: true

# Fission's name for `router.serviceType`, which it overrides unless it is empty.
routerServiceType: ""

# Every router serves calls.
router:
  replicas: 2
  # Of the Service `router`. With NodePort or LoadBalancer it carries only the ports 80 and 443.
  serviceType: ClusterIP
  svcAnnotations: {}
  # Replaces `replicas` with a HorizontalPodAutoscaler, which needs a metrics-server.
  autoscaling:
    enabled: false
    minReplicas: 2
    maxReplicas: 6
    targetCPUUtilizationPercentage: 80
  # Logs a line for each call.
  displayAccessLog: false
  # Whether a caller at 127.0.0.1 may use direct routes with no signature.
  trustLoopback: true
  # How long a connection may be idle. Keep it above a load balancer's own limit.
  idleSeconds: 75
  # How long a stopping router still takes new connections, while load balancers learn of it.
  lingerSeconds: 5
  # How long it then waits for calls in flight.
  drainSeconds: 120
  # Gives each tenant the host <namespace>.<tenantDomain>, on which only its triggers match.
  tenantDomain: ""
  # Whether hosts that belong to no tenant serve every tenant's triggers, as in Fission.
  sharedRoutes: true
  tls:
    # Secrets of the type kubernetes.io/tls in this namespace. With any, the Service serves port 443.
    secrets: []
  # The addresses and CIDR ranges of the proxies whose X-Forwarded-For names the client.
  trustedProxies: []
  # The OIDC issuers whose keys routers may fetch for RoutePolicies. A last `/*` matches any path.
  allowedIssuers: []
  resources:
    requests: {cpu: 100m, memory: 64Mi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  securityContext:
    enabled: true
  podDisruptionBudget:
    enabled: true

# One buildermgr leads and any others stand by.
buildermgr:
  replicas: 1
  # The longest that a build may take. A Package can ask for less.
  buildTimeoutSeconds: 1800
  # How many builds run at once, of all tenants together.
  parallelBuilds: 40
  resources:
    requests: {cpu: 10m, memory: 32Mi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  securityContext:
    enabled: true
  podDisruptionBudget:
    enabled: true

# Stores and delivers asynchronous calls; see docs/operators/eventing.md.
eventing:
  # true or false. Unset: on in a new install, and as it was in an upgrade.
  enabled: null
  # More than one needs PostgreSQL.
  replicas: 1
  # How long usage records are kept.
  usageRetentionDays: 62
  postgres:
    # A Secret with the entry `url`, and optionally `ca.crt`. Empty: SQLite on a volume.
    existingSecret: ""
    # When you change from SQLite: true takes its events along, and false leaves them.
    moveFromSqlite: null
  # The volume for SQLite.
  persistence:
    # false: queued calls are lost with eventing's pod.
    enabled: true
    # Empty: the claim fissile-events, which the chart makes if it is missing and never deletes.
    existingClaim: ""
    # Empty: the cluster's default class. "-": no class, for a volume that was made by hand.
    storageClass: ""
    accessMode: ReadWriteOnce
    size: 8Gi
  resources:
    requests: {cpu: 50m, memory: 64Mi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  securityContext:
    enabled: true
    fsGroup: 65532
    fsGroupChangePolicy: OnRootMismatch
  podDisruptionBudget:
    enabled: true

# Monitoring; see docs/operators/monitoring.md. The first two need the Prometheus Operator's CRDs.

serviceMonitor:
  enabled: false
  # Empty: the install's.
  namespace: ""
  additionalServiceMonitorLabels: {}

# Alerts. They rest on the labels that the ServiceMonitor gives.
prometheusRule:
  enabled: false
  namespace: ""
  labels: {}

# A ConfigMap with the label grafana_dashboard, which Grafana's sidecar loads.
grafana:
  namespace: ""
  dashboards:
    enable: false

# Traces of calls and cold starts, sent by OTLP over gRPC.
openTelemetry:
  # HOST:PORT or a URL. Empty: no traces.
  otlpCollectorEndpoint: ""
  # For an endpoint that is no URL: true means no TLS.
  otlpInsecure: true
  # As in `key=value,other=value`.
  otlpHeaders: ""
  tracesSampler: parentbased_traceidratio
  tracesSamplingRate: "0.1"

# Archives

storagesvc:
  # More than one needs S3.
  replicas: 1
  maxArchiveBytes: 1073741824
  # The total of the archives that belong to no tenant, such as uploads of Fission's CLI.
  maxUnownedBytes: 4294967296
  # Labels the Service so that Fission's CLI uploads to it. The CLI fails if it finds two in the
  # cluster, so turn this off while Fission runs.
  cliUploads: true
  # Whether a caller at 127.0.0.1 is taken for a port-forward.
  trustLoopback: true
  # Deletes the archives that no Package in any namespace refers to.
  archivePruner:
    enabled: true
    # The pause between runs. Both take minutes, or a time such as 90s or 24h.
    interval: 60
    # How long an archive must stay unused. Each restart of storagesvc starts it again.
    gracePeriod: 24h
    # With watchScope=namespace nothing is pruned unless this lets storagesvc list all Packages.
    allowClusterWideList: false
  # Fission's user and group, so that its volume stays writable.
  securityContext:
    enabled: true
    runAsUser: 10001
    runAsGroup: 10001
    fsGroup: 10001
    fsGroupChangePolicy: OnRootMismatch
  # Empty: Recreate on a volume, and RollingUpdate on S3.
  deploymentStrategy: {}
  resources:
    requests: {cpu: 10m, memory: 32Mi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podDisruptionBudget:
    enabled: true

persistence:
  # false: archives are lost with storagesvc's pod.
  enabled: true
  # local, for a volume, or s3.
  storageType: local
  # Empty: the claim fission-storage-pvc, which the chart makes if it is missing and never deletes.
  existingClaim: ""
  # Empty: the cluster's default class. "-": no class, for a volume that was made by hand.
  storageClass: ""
  accessMode: ReadWriteOnce
  size: 8Gi
  s3:
    # It must exist. No other install may use the same bucket and subDir.
    bucketName: ""
    subDir: ""
    region: ""
    # A URL, or a host for plain http. Empty: Amazon's for the region.
    endPoint: ""
    accessKeyId: ""
    secretAccessKey: ""
    # A Secret with the entries accessKeyId and secretAccessKey, in place of those two values.
    existingSecret: ""

# Callers

# Makes every call on the router's public port need a token from its login path. The Secret
# `router` holds username, password and jwtSigningKey. The chart makes it once, unless it exists.
authentication:
  enabled: false
  # A Secret of your own with those three entries, in place of authUsername and jwtSigningKey.
  existingSecret: ""
  authUriPath: /auth/login
  authUsername: admin
  # Empty: a random one.
  jwtSigningKey: ""
  # In seconds.
  jwtExpiryTime: 120
  jwtIssuer: fission

# Makes calls to the Services `router-internal` and `storagesvc` need a signature. The chart makes
# the Secret `fission-internal-auth` once, unless it exists. Both read it when they start.
internalAuth:
  enabled: true
  # A Secret of your own with the entry `secret`, and optionally `oldSecret`, in place of those
  # values. Fission's CLI finds it only under the name fission-internal-auth.
  existingSecret: ""
  # Empty: a random one. Tools that render with `helm template` would make a new one each time.
  secret: ""
  # Also accepted, while callers move to a new secret.
  oldSecret: ""

# Serves Functions with `spec.tool` as MCP tools; see docs/tenants/mcp.md.
mcp:
  enabled: false
  # Without authentication.enabled, lets anybody who reaches the Service `mcp` use every tenant's tools.
  allowInsecure: false

# What tenants' triggers may put into Ingresses and HTTPRoutes, which live in this namespace.
# In both lists a last `*` matches any ending.
ingress:
  # Empty: the cluster's default class.
  className: ""
  allowedAnnotations:
    - nginx.ingress.kubernetes.io/force-ssl-redirect
    - nginx.ingress.kubernetes.io/proxy-body-size
    - nginx.ingress.kubernetes.io/proxy-read-timeout
    - nginx.ingress.kubernetes.io/proxy-send-timeout
    - nginx.ingress.kubernetes.io/ssl-redirect
  allowedTLSSecrets: []

# Makes HTTPRoutes for triggers with provider `gateway`. Install the Gateway API's CRDs first:
# routers are not ready without them.
gatewayAPI:
  enabled: false
  # The Gateway for a trigger that names none, as `name` or `namespace/name`.
  defaultParentRef: ""

# Function pods

# The sidecar that puts code, Secrets and ConfigMaps into each function pod.
fetcher:
  # For its image, as in `- name: my-registry`. Each tenant's namespace must hold these Secrets.
  imagePullSecrets: []
  # Registries that may serve Packages' images over plain HTTP, as HOST[:PORT] with commas between.
  # Loopback and private IP addresses always may.
  allowInsecureRegistries: ""
  resources:
    requests: {cpu: 10m, memory: 16Mi}
    limits: {}

# The pod that reads a MessageQueueTrigger's broker. It uses the fetcher's imagePullSecrets.
connector:
  resources:
    requests: {cpu: 10m, memory: 16Mi}
    limits: {}

# The Kafka cluster that MessageQueueTriggers of the kind `fission` read.
kafka:
  enabled: false
  # HOST:PORT, with commas between.
  brokers: ""
  # The namespaces that may use it. Each must exist, and gets a copy of the key below in a Secret.
  tenants: []
  authentication:
    tls:
      enabled: false
      # PEM text, as --set-file gives it. Without caCert, the public CAs are trusted.
      caCert: ""
      userCert: ""
      userKey: ""

# A pod spec that is merged into every function pod, under the Environment's own.
runtimePodSpec:
  enabled: false
  podSpec: {}

# The same for the pod of every build.
builderPodSpec:
  enabled: false
  podSpec: {}
