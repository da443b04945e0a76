//! `fissile.v1.Routes`: which triggers match a call, and the counts of calls.

use http::{HeaderMap, Method};
use invoker::Callee;
use route_table::{Lookup, Matches};
use rpc::v1::{
    CallStats, CanaryCalls, CountCallsRequest, CountCallsResponse, ExplainRequest, Explanation,
    FunctionStats, GetCallStatsRequest, Match, routes_server,
};
use tonic::{Request, Response, Status};

use super::{
    Routes, Target,
    canaries::{ActiveCanary, step_id},
};

#[tonic::async_trait]
impl routes_server::Routes for Routes {
    async fn explain(
        &self,
        request: Request<ExplainRequest>,
    ) -> tonic::Result<Response<Explanation>> {
        let ExplainRequest { host, method, path } = request.into_inner();
        let method = method.parse();
        let method =
            method.map_err(|error| Status::invalid_argument(format!("method: {error}")))?;
        Ok(Response::new(to_message(self.table.explain(&host, &method, &path))))
    }

    async fn count_calls(
        &self,
        request: Request<CountCallsRequest>,
    ) -> tonic::Result<Response<CountCallsResponse>> {
        let applied = self.applied(&request.get_ref().tenant);
        let canaries = applied.canaries.iter().map(|ActiveCanary { canary, counts, .. }| {
            let ((succeeded, failed), step) = (counts.read(), step_id(canary).to_owned());
            CanaryCalls { uid: canary.uid.to_string(), step, succeeded, failed }
        });
        Ok(Response::new(CountCallsResponse { canaries: canaries.collect() }))
    }

    async fn get_call_stats(
        &self,
        request: Request<GetCallStatsRequest>,
    ) -> tonic::Result<Response<CallStats>> {
        let counted = self.invoker.call_stats(&request.get_ref().tenant).into_iter();
        let functions = counted.map(|(function, stats)| FunctionStats {
            function: function.into(),
            calls: stats.times.count(),
            client_errors: stats.client_errors,
            server_errors: stats.server_errors,
            seconds: stats.times.seconds,
            buckets: stats.times.buckets.into(),
        });
        let id = format!("{:016x}", self.process_id);
        Ok(Response::new(CallStats { id, functions: functions.collect() }))
    }
}

impl Routes {
    /// The tenant's own triggers that match a call, and whether another tenant's takes it from them.
    pub async fn explain_to(
        &self,
        tenant: &str,
        host: &str,
        method: &Method,
        path: &str,
    ) -> (Explanation, bool) {
        // Explaining blocks while the table is written, so wait for that here, without a thread.
        let found =
            self.with_table_lock(0, || self.table.explain_to(tenant, host, method, path)).await;
        let is_served = matches!(
            self.lookup(host, method, path, &HeaderMap::new()),
            Lookup::Found(winner) if *winner.target.tenant == *tenant
        );
        let is_taken = !is_served && !found.matches.is_empty();
        (to_message(found), is_taken)
    }
}

fn to_message(found: route_table::Explanation<Target>) -> Explanation {
    Explanation {
        matches: describe(found.matches),
        other_methods: describe(found.other_methods),
        host_owner: found.host_owner,
        truncated: found.truncated,
    }
}

fn describe(matches: Matches<Target>) -> Vec<Match> {
    let described = matches.into_iter().map(|(namespace, route)| {
        let called = route
            .target
            .callee
            .iter()
            .flat_map(Callee::functions)
            .filter(|(_, weight)| *weight > 0);
        let functions = called.map(|(function, _)| function.config.qualified_name()).collect();
        Match {
            namespace: namespace.to_string(),
            host: route.rule.host().to_owned(),
            path: route.rule.path().to_owned(),
            methods: route.rule.methods().iter().map(ToString::to_string).collect(),
            functions,
            policy: route.target.guard.iter().map(|guard| &*guard.policy_name).collect(),
            is_protected: route.is_protected,
            trigger: route.name,
        }
    });
    described.collect()
}
