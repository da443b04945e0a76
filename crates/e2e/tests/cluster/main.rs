//! Tests of the installed chart. `dev/cluster-test` runs them, and `FULL_SIZE=1` scales them up.
//!
//! They start in the order of their names, which keeps `helm upgrade`s few.

/// These share the default install, and run in parallel.
mod basics {
    mod admission;
    mod archives;
    mod async_calls;
    mod bad_input;
    mod build_queue;
    mod builds;
    mod callers;
    mod chart;
    mod cli_writes;
    mod drift;
    mod enforced_policies;
    pub mod event_triggers;
    mod examples;
    mod fence;
    mod hosts;
    mod http;
    mod ingresses;
    mod isolation;
    mod limits;
    mod migration;
    mod mistakes;
    mod monitoring;
    mod offboarding;
    mod plugin;
    mod pods;
    mod proxying;
    mod routes;
    mod server_side_apply;
    mod settings_edits;
    mod status;
    mod storage;
    mod storage_backends;
    mod streams;
    mod tenant_api;
    mod tenant_view;
    mod tenants;
    mod timers;
    mod unsupported_kinds;
    mod usage;
    mod why;
}

mod brokers;
mod cli;

/// These disturb or measure the default install, one at a time.
mod faults {
    mod api_server;
    mod brokers;
    mod builds;
    mod canaries;
    mod crowd;
    mod deployments;
    mod eventing;
    mod flood;
    mod leaders;
    mod leaks;
    mod neighbours;
    mod paused;
    mod restarts;
    mod router_memory;
    mod sleepers;
    mod slots;
    mod storage;
    mod timers;
    mod usage;
}

/// These cover each executor type. They too share the default install.
mod functions {
    mod deployments;
    mod failures;
    mod grpc;
    mod hung_pods;
    mod images;
    mod overlays;
    mod pod_faults;
    mod pod_limit;
    mod pools;
    mod rollouts;
    mod sleep;
    mod stock;
    mod unclaimed_pods;
    mod updates;
}

mod nodes;

/// A tenant's tools, on the default install.
mod plugin {
    mod console;
    mod deploy;
    mod guide;
    mod logs;
}

/// RoutePolicies, on the default install.
mod policies {
    mod admission;
    mod keys;
    mod limits;
}

mod released;

/// These too share the default install.
mod releases {
    mod admission;
    mod canaries;
    mod deploys;
    mod provisioned;
    mod rollback;
    mod scaling;
    mod variables;
    mod versions;
}

/// These need other Helm values.
mod settings {
    mod domains;
    mod eventing;
    mod front_door;
    mod gateway;
    pub mod golden;
    mod isolation;
    mod kafka;
    mod login;
    mod platforms;
    mod pod_spec;
    mod replicas;
    mod tenancy;
    mod traces;
    mod upgrade;
    mod watch_scope;
}

mod soak;
