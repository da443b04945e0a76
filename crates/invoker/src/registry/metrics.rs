//! The invoker's metrics, which are read when they are scraped.

use std::sync::Arc;

use prometheus_client::{encoding::EncodeMetric, metrics::TypedMetric};
use telemetry::metrics::{Metrics, counter, label};

use super::{FunctionQueue, Invoker, call_metrics::Series};

pub(super) fn export(invoker: &Arc<Invoker>, metrics: &Metrics) {
    let total = |name, help, count: fn(&FunctionQueue) -> u32| {
        let invoker = invoker.clone();
        metrics.gauge(name, help, move || {
            invoker.all_queues().iter().map(|queue| count(queue) as usize).sum()
        });
    };
    total(
        "fissile_calls_in_flight",
        "Calls that a function pod is handling.",
        FunctionQueue::calls_in_flight,
    );
    total("fissile_calls_waiting", "Calls that are queued for a function pod.", |queue| {
        queue.report().waiting
    });

    let calls = ["fission_function_calls", "Calls to a function."];
    export_series(invoker, metrics, calls, |series| Some(counter(series.times.count())));
    let errors = ["fission_function_errors", "Calls that ended with a status of 400 or more."];
    export_series(invoker, metrics, errors, |series| {
        (series.status >= 400).then(|| counter(series.times.count()))
    });
    let times = [
        "fission_function_overhead_seconds",
        "Time from the start of a call to its response headers.",
    ];
    export_series(invoker, metrics, times, |series| Some(series.times));

    let invoker = invoker.clone();
    metrics.series("fissile_tenant_calls", "Calls to a tenant's functions.", move || {
        let called = invoker.all_tenants().into_iter().filter(|tenant| tenant.calls.total() > 0);
        called
            .map(|tenant| (label("tenant", &tenant.name), counter(tenant.calls.total())))
            .collect()
    });
}

fn export_series<M: EncodeMetric + TypedMetric + 'static>(
    invoker: &Arc<Invoker>,
    metrics: &Metrics,
    [name, help]: [&'static str; 2],
    value: fn(&Series) -> Option<M>,
) {
    let invoker = invoker.clone();
    metrics.series(name, help, move || {
        let series = invoker.all_tenants().into_iter().flat_map(|tenant| {
            tenant
                .calls
                .read(|series| value(series).map(|value| (series.labels(&tenant.name), value)))
        });
        series.collect()
    });
}
