# Each has an entry in docs/operators/runbook.md. INSTALL stands for the labels of this install's series.
# Every expression ends in its comparison, so that the tests can ask for what comes before it.
- alert: FissileRouterDown
  expr: (sum(up{INSTALL, component="router"}) or vector(0)) < 1
  for: 1m
  severity: critical
  summary: Prometheus can reach no router. If the routers are down, no function can be called.
- alert: FissileNoLeader
  expr: >-
    (count(max by (component) (fissile_leader{INSTALL, component!="eventing"}) == 1) or vector(0)) < 3
  for: 2m
  severity: critical
  summary: The executor, the router or the buildermgr has no leader.
- alert: FissileStorageDown
  expr: (sum(up{INSTALL, component="storagesvc"}) or vector(0)) < 1
  for: 5m
  severity: critical
  summary: storagesvc is down, so builds fail, and so do cold starts that need an archive.
- alert: FissileWatchStale
  expr: max by (component) (fissile_stale_watches{INSTALL}) > 0
  for: 5m
  severity: warning
  summary: The {{ $labels.component }} cannot follow the API server.
- alert: FissileTenantsFailing
  expr: max by (component) (fissile_tenants{INSTALL, phase="Failed"}) > 0
  for: 10m
  severity: warning
  summary: The {{ $labels.component }} keeps failing for {{ $value }} tenants.
- alert: FissileOffboardingStuck
  expr: max by (component) (fissile_tenants{INSTALL, phase="Deregistering"}) > 0
  for: 30m
  severity: warning
  summary: The {{ $labels.component }} has not finished removing {{ $value }} tenants.
- alert: FissileOnboardingSlow
  expr: histogram_quantile(0.9, sum by (le) (rate(fissile_onboarding_seconds_bucket{INSTALL}[15m]))) > 10
  for: 15m
  severity: warning
  summary: New tenants take more than 10 s to be ready.
- alert: FissileCallsFailing
  expr: >-
    sum(rate(fission_invocation_failures_total{INSTALL, reason!~"client_disconnect|tenant_.*|capacity_exceeded"}[5m]))
    / sum(rate(fissile_tenant_calls_total{INSTALL}[5m])) > 0.05
  for: 10m
  severity: warning
  summary: '{{ $value | humanizePercentage }} of all calls get no answer from their function.'
- alert: FissileColdStartsFailing
  expr: sum by (function_namespace) (increase(fission_function_cold_start_errors_total{INSTALL}[15m])) > 5
  for: 15m
  severity: info
  summary: Functions of {{ $labels.function_namespace }} keep failing to load.
- alert: FissileTenantAtLimit
  expr: max by (component) (fissile_limited_tenants{INSTALL}) > 0
  for: 30m
  severity: info
  summary: '{{ $value }} tenants are held by a limit in the {{ $labels.component }}.'
- alert: FissileSettingsRejected
  expr: max(fissile_rejected_settings{INSTALL}) > 0
  for: 1m
  severity: warning
  summary: An edit of the ConfigMap fissile-tenants is not in force.
- alert: FissileTenantStorageNearlyFull
  expr: >-
    max by (tenant) (fissile_tenant_stored_bytes{INSTALL} / fissile_tenant_stored_bytes_limit{INSTALL}) > 0.9
  for: 15m
  severity: info
  summary: '{{ $labels.tenant }} has used {{ $value | humanizePercentage }} of its storedBytes.'
- alert: FissilePrunerFailing
  expr: sum(increase(fissile_pruner_runs_total{INSTALL, outcome="cancelled"}[6h])) > 3
  for: 15m
  severity: warning
  summary: The pruner's runs are being cancelled, so unused archives pile up.
- alert: FissileEventStoreDown
  expr: >-
    max(fissile_event_store_writable{INSTALL} or up{INSTALL, component="eventing"} * 0) < 1
  for: 2m
  severity: critical
  summary: The event store is down or its disk is full, so asynchronous calls are refused.
- alert: FissileBacklogOld
  expr: max by (tenant) (fissile_tenant_backlog_age_seconds{INSTALL}) > 900
  for: 5m
  severity: warning
  summary: An asynchronous call of {{ $labels.tenant }} has been due for {{ $value | humanizeDuration }}.
- alert: FissileDeadLetters
  expr: max by (tenant) (fissile_tenant_dead_letters{INSTALL}) > 0
  for: 5m
  severity: info
  summary: '{{ $labels.tenant }} has {{ $value }} dead letters.'
- alert: FissileBrokerTriggerDown
  expr: max by (trigger_namespace, trigger_name) (fission_mqt_status{INSTALL}) < 1
  for: 15m
  severity: info
  summary: The MessageQueueTrigger {{ $labels.trigger_namespace }}/{{ $labels.trigger_name }} is not delivering its messages.
- alert: FissileCertificateUnusable
  expr: min by (secret) (fissile_tls_secret_usable{INSTALL}) < 1
  for: 10m
  severity: warning
  summary: The routers cannot use the certificate in the Secret {{ $labels.secret }}.
- alert: FissileCertificateExpiring
  expr: min by (secret) (fissile_tls_certificate_expiry_seconds{INSTALL}) - time() < 7 * 86400
  for: 15m
  severity: warning
  summary: The certificate from the Secret {{ $labels.secret }} expires in {{ $value | humanizeDuration }}.
- alert: FissileIssuerUnavailable
  expr: max(fissile_issuers_failing{INSTALL}) > 0
  for: 15m
  severity: warning
  summary: A router cannot fetch the keys of {{ $value }} issuers of tokens.
