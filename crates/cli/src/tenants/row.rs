//! One tenant, aggregated over the replicas.

use std::collections::{BTreeMap, BTreeSet};

use rpc::v1::{Phase, Replica, Role, Tenant};
use serde::Serialize;

use super::StoredBytes;

pub const COMPONENTS: [&str; 4] = ["executor", "router", "buildermgr", "eventing"];
/// The worst comes first.
const PHASES: [(Phase, &str); 8] = [
    (Phase::Failed, "Failed"),
    (Phase::Unreachable, "Unreachable"),
    (Phase::Deregistering, "Deregistering"),
    (Phase::Discovered, "Discovered"),
    (Phase::Registering, "Registering"),
    (Phase::Removed, "Removed"),
    (Phase::NotATenant, "NotATenant"),
    (Phase::Active, "Active"),
];

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Usage {
    pub used: u64,
    pub limit: Option<u64>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub namespace: String,
    pub phases: BTreeMap<&'static str, &'static str>,
    /// The highest among the replicas.
    pub usage: BTreeMap<String, Usage>,
    pub limits_reached: BTreeSet<String>,
    pub suspended: bool,
    pub last_error: String,
}

impl Row {
    pub const HEADING: [&str; 9] = [
        "TENANT",
        "EXECUTOR",
        "ROUTER",
        "BUILDERMGR",
        "EVENTING",
        "FUNCTIONS",
        "PODS",
        "LIMITS",
        "LAST ERROR",
    ];

    /// Enough for any phase, and for most names and limits.
    pub const WIDTHS: [usize; 9] = [20, 13, 13, 13, 13, 0, 0, 30, 0];

    pub fn of(Tenant { namespace, replicas }: Tenant, stored: &StoredBytes) -> Self {
        let mut usage =
            BTreeMap::from_iter(stored.of(&namespace).map(|it| ("storedBytes".into(), it)));
        for reported in replicas.iter().flat_map(|replica| &replica.usage) {
            let highest = usage
                .entry(reported.name.clone())
                .or_insert(Usage { used: 0, limit: reported.limit });
            highest.used = highest.used.max(reported.used);
        }
        let error = |replica: &Replica| {
            let rejected = replica.rejected_settings.first().map(|key| format!("setting {key}"));
            let error = Some(replica.last_error.clone()).filter(|error| !error.is_empty());
            error.map(|error| format!("{}: {error}", replica.component)).or(rejected)
        };
        Self {
            phases: COMPONENTS.map(|component| (component, phase_of(component, &replicas))).into(),
            limits_reached: replicas.iter().flat_map(|one| one.limits_reached.clone()).collect(),
            suspended: replicas.iter().any(|replica| replica.suspended),
            last_error: replicas.iter().find_map(error).unwrap_or_default(),
            namespace,
            usage,
        }
    }

    pub fn cells(&self) -> [String; 9] {
        let [executor, router, buildermgr, eventing] =
            COMPONENTS.map(|name| self.phases[name].to_owned());
        let count = |name| self.usage.get(name).map_or("-".to_owned(), |it| it.used.to_string());
        let limits = self.usage.iter().filter_map(|(name, Usage { used, limit })| {
            let mark = if self.limits_reached.contains(name) { "(reached)" } else { "" };
            let limit = limit.filter(|_| *used > 0 || !mark.is_empty())?;
            Some(format!("{name}={used}/{limit}{mark}"))
        });
        let dead = self.usage.get("deadLetters").filter(|it| it.used > 0);
        let limits = limits.chain(dead.map(|it| format!("deadLetters={}", it.used)));
        let rates = self.limits_reached.iter().filter(|name| !self.usage.contains_key(*name));
        let limits = limits.chain(rates.map(|name| format!("{name}(reached)")));
        let limits: Vec<_> =
            self.suspended.then(|| "suspended".to_owned()).into_iter().chain(limits).collect();
        let [limits, error] = [limits.join(","), self.last_error.clone()]
            .map(|text| if text.is_empty() { "-".to_owned() } else { text });
        let name = self.namespace.clone();
        [
            name,
            executor,
            router,
            buildermgr,
            eventing,
            count("functions"),
            count("pods"),
            limits,
            error,
        ]
    }
}

pub fn phase_name(phase: Phase) -> &'static str {
    PHASES.iter().find(|(known, _)| *known == phase).map_or("Unknown", |(_, name)| name)
}

/// The worst phase among all routers, which all serve. For other components, the leader's phase.
fn phase_of(component: &str, replicas: &[Replica]) -> &'static str {
    let mut own: Vec<_> = replicas.iter().filter(|one| one.component == component).collect();
    if own.is_empty() {
        return if component == "eventing" { "Off" } else { "Down" };
    }
    if component != "router" {
        let has_leader = own.iter().any(|replica| replica.role() == Role::Leader);
        if !has_leader && own.iter().all(|replica| replica.phase() != Phase::Unreachable) {
            return "NoLeader";
        }
        own.retain(|replica| !has_leader || replica.role() == Role::Leader);
    }
    let worst = PHASES.iter().find(|(phase, _)| own.iter().any(|one| one.phase() == *phase));
    worst.map_or("Unknown", |(_, name)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn replica(component: &str, role: Role, phase: Phase) -> Replica {
        let (component, role, phase) = (component.to_owned(), role.into(), phase.into());
        Replica { component, role, phase, ..Replica::default() }
    }

    #[test]
    fn a_row_shows_the_leader_the_worst_router_and_the_limits_in_use() {
        let usage = |name: &str, used| rpc::v1::Usage { name: name.into(), used, limit: Some(5) };
        let replicas = vec![
            replica("executor", Role::Standby, Phase::Registering),
            Replica {
                usage: vec![usage("pods", 5), usage("routes", 0)],
                limits_reached: vec!["pods".into()],
                ..replica("executor", Role::Leader, Phase::Active)
            },
            replica("router", Role::Leader, Phase::Active),
            Replica {
                last_error: "routes: no".into(),
                ..replica("router", Role::Standby, Phase::Failed)
            },
        ];
        let row = Row::of(Tenant { namespace: "a".into(), replicas }, &StoredBytes::default());
        let expected = [
            "a",
            "Active",
            "Failed",
            "Down",
            "Off",
            "-",
            "5",
            "pods=5/5(reached)",
            "router: routes: no",
        ];
        assert_eq!(row.cells(), expected);
    }
}
