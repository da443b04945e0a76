# The dashboard, three panels to a row. INSTALL stands for the labels of this install's series.
- title: Tenants by phase
  unit: short
  legend: '{{phase}}'
  expr: max by (phase) (fissile_tenants{INSTALL, component="executor"})
- title: Onboarding, p90
  unit: s
  legend: 'p90'
  expr: histogram_quantile(0.9, sum by (le) (rate(fissile_onboarding_seconds_bucket{INSTALL}[$__rate_interval])))
- title: Retries
  unit: ops
  legend: '{{component}} {{part}}'
  expr: sum by (component, part) (rate(fissile_part_retries_total{INSTALL}[$__rate_interval]))
- title: Calls by status
  unit: reqps
  legend: '{{code}}'
  expr: sum by (code) (rate(fission_function_calls_total{INSTALL, function_namespace=~"$tenant"}[$__rate_interval]))
- title: Time to the response, p99
  unit: s
  legend: 'p99'
  expr: histogram_quantile(0.99, sum by (le) (rate(fission_function_overhead_seconds_bucket{INSTALL, function_namespace=~"$tenant"}[$__rate_interval])))
- title: Calls that the platform failed
  unit: reqps
  legend: '{{reason}}'
  expr: sum by (reason) (rate(fission_invocation_failures_total{INSTALL}[$__rate_interval]))
- title: Errors, top functions
  unit: reqps
  legend: '{{function_namespace}}/{{function_name}}'
  expr: topk(10, sum by (function_namespace, function_name) (rate(fission_function_errors_total{INSTALL, function_namespace=~"$tenant"}[$__rate_interval])))
- title: Cold starts, top tenants
  unit: ops
  legend: '{{function_namespace}}'
  expr: topk(10, sum by (function_namespace) (rate(fission_function_cold_starts_total{INSTALL, function_namespace=~"$tenant"}[$__rate_interval])))
- title: Stages of a cold start, p90
  unit: s
  legend: '{{stage}}'
  expr: histogram_quantile(0.9, sum by (stage, le) (rate(fissile_cold_start_stage_seconds_bucket{INSTALL}[$__rate_interval])))
- title: Calls, top tenants
  unit: reqps
  legend: '{{tenant}}'
  expr: topk(10, sum by (tenant) (rate(fissile_tenant_calls_total{INSTALL, tenant=~"$tenant"}[$__rate_interval])))
- title: Pods, top tenants
  unit: short
  legend: '{{tenant}}'
  expr: topk(10, sum by (tenant) (rate(fissile_tenant_pod_seconds_total{INSTALL, tenant=~"$tenant"}[$__rate_interval])))
- title: Builds at once, top tenants
  unit: short
  legend: '{{tenant}}'
  expr: topk(10, sum by (tenant) (rate(fissile_tenant_build_seconds_total{INSTALL, tenant=~"$tenant"}[$__rate_interval])))
- title: Stored bytes, top tenants
  unit: bytes
  legend: '{{tenant}}'
  expr: topk(10, max by (tenant) (fissile_tenant_stored_bytes{INSTALL, tenant=~"$tenant"}))
- title: Calls that wait for a pod
  unit: short
  legend: '{{pod}}'
  expr: sum by (pod) (fissile_calls_waiting{INSTALL})
- title: Starts and writes that wait
  unit: short
  legend: '{{queue}}'
  expr: sum by (queue) (fissile_executor_queue{INSTALL})
- title: Tenants that wait for a subscriber
  unit: short
  legend: '{{component}} {{part}}'
  expr: max by (component, part) (fissile_part_queue{INSTALL})
- title: Stale watches
  unit: short
  legend: '{{pod}}'
  expr: sum by (pod) (fissile_stale_watches{INSTALL})
- title: Memory
  unit: bytes
  legend: '{{pod}}'
  expr: sum by (pod) (process_resident_memory_bytes{INSTALL})
- title: Pending asynchronous calls
  unit: short
  legend: '{{tenant}}'
  expr: max by (tenant) (fissile_tenant_pending_events{INSTALL, tenant=~"$tenant"})
- title: Age of the oldest pending call
  unit: s
  legend: '{{tenant}}'
  expr: max by (tenant) (fissile_tenant_backlog_age_seconds{INSTALL, tenant=~"$tenant"})
- title: Dead letters
  unit: short
  legend: '{{tenant}}'
  expr: max by (tenant) (fissile_tenant_dead_letters{INSTALL, tenant=~"$tenant"})
- title: Messages waiting in brokers
  unit: short
  legend: '{{trigger_namespace}}/{{trigger_name}}'
  expr: max by (trigger_namespace, trigger_name) (fission_mqt_message_lag{INSTALL, trigger_namespace=~"$tenant"})
