{{/* Environment variables, as a map. An empty one is left out of the pod. */}}

{{- define "fissile.settings" -}}
FISSILE_EVENTING: {{ include "fissile.eventing.enabled" . | quote }}
FISSILE_GRPC_TRUST_LOOPBACK: {{ dig "trustLoopback" true (.Values.grpc | default dict) | quote }}
FISSILE_INSTANCE: {{ .Release.Name | quote }}
FISSILE_LOG: {{ .Values.logLevel | quote }}
FISSILE_REMOVAL_STRATEGY: {{ .Values.removalStrategy }}
FISSILE_TENANT_DOMAIN: {{ .Values.router.tenantDomain | quote }}
FISSILE_TENANT_SELECTOR: {{ .Values.tenantSelector | quote }}
FISSILE_WATCH_SCOPE: {{ .Values.watchScope }}
FISSION_BUILDER_NAMESPACE: {{ include "fissile.names" (list .Values.builderNamespace) | quote }}
FISSION_DEFAULT_NAMESPACE: {{ include "fissile.names" (list .Values.defaultNamespace) | quote }}
FISSION_FUNCTION_NAMESPACE: {{ include "fissile.names" (list .Values.functionNamespace) | quote }}
FISSION_RESOURCE_NAMESPACES: {{ include "fissile.additionalNamespaces" . | quote }}
{{- end }}

{{- define "fissile.traceSettings" -}}
{{- with .Values.openTelemetry }}
{{- if .otlpCollectorEndpoint }}
{{- $scheme := contains "://" .otlpCollectorEndpoint | ternary "" (ternary "http://" "https://" .otlpInsecure) }}
OTEL_EXPORTER_OTLP_ENDPOINT: {{ print $scheme .otlpCollectorEndpoint | quote }}
OTEL_EXPORTER_OTLP_HEADERS: {{ .otlpHeaders | quote }}
OTEL_TRACES_SAMPLER: {{ .tracesSampler | quote }}
OTEL_TRACES_SAMPLER_ARG: {{ .tracesSamplingRate | toString | quote }}
{{- end }}
{{- end }}
{{- end }}

{{- define "fissile.outboundSettings" -}}
{{- with .Values.outbound }}
FISSILE_CA_BUNDLE: {{ .caBundle | quote }}
HTTP_PROXY: {{ .httpProxy | quote }}
HTTPS_PROXY: {{ .httpsProxy | quote }}
NO_PROXY: {{ .noProxy | quote }}
{{- end }}
{{- end }}

{{- define "fissile.fetcherSettings" -}}
{{- $fetcher := .Values.fetcher | default dict -}}
FETCHER_IMAGE: {{ include "fissile.image" (list . "fetcher") | quote }}
FETCHER_ALLOW_INSECURE_REGISTRIES: {{ include "fissile.names" (list $fetcher.allowInsecureRegistries) | quote }}
FETCHER_IMAGE_PULL_POLICY: {{ .Values.pullPolicy }}
FETCHER_MAXCPU: {{ dig "resources" "limits" "cpu" "" $fetcher | include "fissile.text" | quote }}
FETCHER_MAXMEM: {{ dig "resources" "limits" "memory" "" $fetcher | include "fissile.text" | quote }}
FETCHER_MINCPU: {{ dig "resources" "requests" "cpu" "" $fetcher | include "fissile.text" | quote }}
FETCHER_MINMEM: {{ dig "resources" "requests" "memory" "" $fetcher | include "fissile.text" | quote }}
{{- $secrets := list }}
{{- range $fetcher.imagePullSecrets }}{{ $secrets = append $secrets .name }}{{ end }}
FETCHER_IMAGE_PULL_SECRETS: {{ join "," $secrets | quote }}
{{- with .Values.outbound }}
FETCHER_CA_BUNDLE: {{ .caBundle | quote }}
FETCHER_HTTP_PROXY: {{ .httpProxy | quote }}
FETCHER_HTTPS_PROXY: {{ .httpsProxy | quote }}
FETCHER_NO_PROXY: {{ .noProxy | quote }}
{{- end }}
{{- if (.Values.podSecurity).assignedUser }}
FISSILE_ASSIGNED_USER: "true"
{{- end }}
{{- if (.Values.podSecurity).restrictedByDefault }}
FISSILE_RESTRICTED_BY_DEFAULT: "true"
{{- end }}
{{- end }}

{{- define "fissile.settings.executor" -}}
ADOPT_EXISTING_RESOURCES: {{ .Values.executor.adoptExistingResources | quote }}
{{ include "fissile.fetcherSettings" . }}
{{ include "fissile.traceSettings" . }}
CONNECTOR_IMAGE: {{ include "fissile.image" (list . "connector") | quote }}
{{- $resources := dict }}
{{- range $bound, $amounts := (.Values.connector).resources | default (dict "requests" (dict "cpu" "10m" "memory" "16Mi")) }}
{{- $texts := dict }}
{{- range $name, $amount := $amounts }}{{ with include "fissile.text" $amount }}{{ $_ := set $texts $name . }}{{ end }}{{ end }}
{{- $_ := set $resources $bound $texts }}
{{- end }}
CONNECTOR_RESOURCES: {{ toJson $resources | quote }}
FISSILE_NETWORK_POLICY: {{ .Values.networkPolicy.enabled | quote }}
RUNTIME_IMAGE_PULL_POLICY: {{ .Values.pullPolicy }}
{{- if (.Values.runtimePodSpec).enabled }}
FISSILE_RUNTIME_POD_SPEC: {{ .Values.runtimePodSpec.podSpec | default dict | toJson | quote }}
{{- end }}
{{- end }}

{{- define "fissile.settings.router" -}}
DISPLAY_ACCESS_LOG: {{ dig "displayAccessLog" false .Values.router | quote }}
FISSILE_IDLE_SECONDS: {{ dig "idleSeconds" 75 .Values.router | int | quote }}
FISSILE_LINGER_SECONDS: {{ dig "lingerSeconds" 5 .Values.router | int | quote }}
FISSILE_TRUST_LOOPBACK: {{ dig "trustLoopback" true .Values.router | quote }}
FISSILE_DRAIN_SECONDS: {{ int .Values.router.drainSeconds | quote }}
{{ include "fissile.traceSettings" . }}
FISSILE_ALLOWED_ANNOTATIONS: {{ join "," .Values.ingress.allowedAnnotations | quote }}
FISSILE_ALLOWED_TLS_SECRETS: {{ join "," .Values.ingress.allowedTLSSecrets | quote }}
FISSILE_INGRESS_CLASS: {{ .Values.ingress.className | quote }}
FISSILE_SHARED_ROUTES: {{ .Values.router.sharedRoutes | quote }}
FISSILE_INTERNAL_AUTH: {{ .Values.internalAuth.enabled | quote }}
FISSILE_TRUSTED_PROXIES: {{ .Values.router.trustedProxies | default list | join "," | quote }}
{{- with .Values.router.allowedIssuers }}
FISSILE_ALLOWED_ISSUERS: {{ join "," . | quote }}
{{ include "fissile.outboundSettings" $ }}
{{- end }}
{{- $folders := list }}
{{- range (.Values.router.tls).secrets }}{{ $folders = append $folders (print "/tls/" .) }}{{ end }}
FISSILE_TLS_FOLDERS: {{ join "," $folders | quote }}
{{- if (.Values.mcp).enabled }}
FISSILE_MCP: "true"
FISSILE_MCP_ALLOW_INSECURE: {{ .Values.mcp.allowInsecure | default false | quote }}
{{- end }}
GATEWAY_API_ENABLED: {{ .Values.gatewayAPI.enabled | quote }}
GATEWAY_DEFAULT_PARENTREF: {{ .Values.gatewayAPI.defaultParentRef | quote }}
{{- if .Values.authentication.enabled }}
FISSILE_AUTH: "true"
FISSILE_AUTH_PATH: {{ .Values.authentication.authUriPath | quote }}
FISSILE_JWT_EXPIRY_SECONDS: {{ .Values.authentication.jwtExpiryTime | include "fissile.text" | quote }}
FISSILE_JWT_ISSUER: {{ .Values.authentication.jwtIssuer | quote }}
{{- end }}
{{- end }}

{{- define "fissile.settings.eventing" -}}
FISSILE_USAGE_RETENTION_DAYS: {{ (.Values.eventing).usageRetentionDays | include "fissile.text" | quote }}
{{- end }}

{{- define "fissile.settings.buildermgr" -}}
BUILDER_IMAGE_PULL_POLICY: {{ .Values.pullPolicy }}
{{ include "fissile.fetcherSettings" . }}
FISSILE_BUILD_TIMEOUT_SECONDS: {{ .Values.buildermgr.buildTimeoutSeconds | include "fissile.text" | quote }}
FISSILE_PARALLEL_BUILDS: {{ .Values.buildermgr.parallelBuilds | include "fissile.text" | quote }}
{{- if (.Values.builderPodSpec).enabled }}
FISSILE_BUILDER_POD_SPEC: {{ .Values.builderPodSpec.podSpec | default dict | toJson | quote }}
{{- end }}
{{- end }}
