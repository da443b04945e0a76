//! Gives the invoker its view of the cluster: function pods and tenant limits. It takes the
//! usage of calls in return.

use std::sync::Arc;

use invoker::{CallUsage, limiter::TenantLimits};
use model::{FunctionKey, FunctionPod, Limit};
use ns_lifecycle::{Cache, KeyQueue, Placement, Scope, WatchFailed};
use rpc::v1::UsageAmounts;
use runtime::{metering::CountMeter, tenant_config::TenantConfigs};

pub struct ControlPlane {
    pub pods: Cache<FunctionPod>,
    pub placement: Arc<Placement>,
    pub tenant_configs: TenantConfigs,
    /// `None` if the install has no `eventing`.
    pub meter: Option<Arc<CountMeter>>,
    /// The functions whose slot reports have yet to be sent to the executor.
    pub unreported: Arc<KeyQueue<FunctionKey>>,
}

impl ControlPlane {
    /// Waits until the tenant's pods have been listed.
    pub async fn open(&self, scope: &Scope) -> Result<(), WatchFailed> {
        self.pods.open(scope, self.placement.function_namespace(scope.namespace())).await
    }
}

impl invoker::ControlPlane for ControlPlane {
    fn tenant_limits(&self, tenant: &str) -> TenantLimits {
        let config = self.tenant_configs.of(tenant);
        TenantLimits {
            calls_in_flight: config.calls_in_flight,
            queued_calls: config.queued_calls,
            calls_per_second: config.calls_per_second,
            suspended: config.suspended,
        }
    }

    fn set_limit_reached(&self, tenant: &str, limit: Limit, is_reached: bool) {
        self.tenant_configs.set_limit_reached(tenant, limit, is_reached);
    }

    fn pods(&self, tenant: &str) -> Vec<Arc<FunctionPod>> {
        self.pods.list(self.placement.function_namespace(tenant))
    }

    fn record_usage(
        &self,
        function: &FunctionKey,
        CallUsage { calls, errors, run_time }: CallUsage,
    ) {
        let run_micros = run_time.as_micros().try_into().unwrap_or_default();
        let amounts = UsageAmounts { calls, errors, run_micros, ..Default::default() };
        self.meter.iter().for_each(|meter| meter.add(&function.namespace, &function.name, amounts));
    }

    fn report_changed(&self, function: &FunctionKey) {
        self.unreported.push(function.clone());
    }
}
