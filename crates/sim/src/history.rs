//! One random history: calls, edits and faults, then a recovery, then silence.

use std::time::Duration;

use invoker::limiter::TenantLimits;
use model::{FunctionKey, Rate};

use crate::{
    objects::{Behaviour, Function, Tenant},
    world::{World, millis, seconds},
};

const TENANTS: [&str; 2] = ["a", "b"];
const TURMOIL: Duration = seconds(60);
/// Longer than any injected fault lasts.
const HEALING: Duration = seconds(100);
/// A hung pod is found only by a call, so each function gets this many tries.
const MAX_RECOVERY_CALLS: u32 = 12;
/// Longer than an overdue call may keep its pod.
const SILENCE: Duration = seconds(400);

/// Something that can happen at any time, and for which each history draws how often it does.
type Action = fn(&mut World);

const ACTIONS: [Action; 19] = [
    |world| {
        let (outage, router) = (world.delay(100..20_000), any_router(world));
        world.break_router_watch(router, outage);
    },
    |world| {
        let outage = world.delay(100..20_000);
        world.break_executor_watch(outage);
    },
    |world| world.max_watch_lag = world.delay(1..3000),
    |world| {
        world.write_failure_rate = [0.0, 0.1, 0.5, 1.0][world.rng.usize(..4)];
        world.drops_failed_writes = world.rng.bool();
    },
    |world| any_pod(world, false).iter().for_each(|pod| world.evict_pod(pod)),
    |world| any_pod(world, false).iter().for_each(|pod| world.crash_pod(pod)),
    |world| any_pod(world, true).iter().for_each(|pod| world.hang_pod(pod)),
    |world| {
        let (node, outage) = (format!("node-{}", world.rng.usize(..2)), world.delay(500..90_000));
        world.lose_node(&node, outage);
    },
    |world| {
        let (time, router) = (world.delay(100..20_000), any_router(world));
        world.freeze_router(router, time);
    },
    |world| {
        let router = any_router(world);
        world.kill_router(router);
    },
    |world| {
        let (outage, router) = (seconds(15).mul_f64(world.rng.f64().powi(3)), any_router(world));
        world.cut_stream(router, outage);
    },
    |world| {
        let gap = seconds(12).mul_f64(world.rng.f64().powi(2));
        world.change_leader(gap);
    },
    |world| {
        let behaviours = [Behaviour::FailsToLoad, Behaviour::ExitsOnEachCall];
        let behaviour = behaviours.get(world.rng.usize(..6)).copied().unwrap_or(Behaviour::Works);
        let key = any_function(world);
        let key = key.filter(|key| !world.api.functions[key].is_version);
        key.iter().for_each(|key| world.update_function(key, |it| it.behaviour = behaviour));
    },
    |world| {
        if let Some(key) = any_function(world) {
            world.delete_function(&key);
            let function = random_function(world);
            world.create_function(&key.namespace, &key.name, function);
        }
    },
    |world| {
        if let Some(tenant) = world.api.tenants.get(TENANTS[1]).cloned() {
            world.set_tenant(TENANTS[1], None);
            let absence = world.delay(10..20_000);
            world.after(absence, |world| world.set_tenant(TENANTS[1], Some(tenant)));
        }
    },
    |world| {
        let size = world.rng.usize(..4);
        world.resize_pool(TENANTS[0], size);
    },
    // These two aim at the moment between a pod's load and its claim.
    |world| {
        (0..5).for_each(|_| random_call(world));
        let (delay, gap) = (world.delay(1..150), world.delay(1..500));
        world.after(delay, move |world| world.change_leader(gap));
    },
    |world| {
        (0..5).for_each(|_| random_call(world));
        let delay = world.delay(1..50);
        world.after(delay, |world| world.resize_pool(TENANTS[0], 0));
        world.after(seconds(1), |world| world.resize_pool(TENANTS[0], 3));
    },
    |world| (0..world.rng.u32(5..30)).for_each(|_| random_call(world)),
];

/// It panics if an invariant is broken.
pub fn run(world: &mut World) {
    set_up(world);
    // Each history has only some kinds of fault, or the rarer states would never be reached.
    let share = world.rng.f64();
    for action in ACTIONS {
        if world.rng.f64() < share {
            let times = world.rng.u32(1..6);
            repeat(world, times, action);
        }
    }
    let calls = world.rng.u32(20..400);
    repeat(world, calls, random_call);
    world.run_for(TURMOIL);

    (world.max_watch_lag, world.write_failure_rate) = (millis(10), 0.0);
    for (key, function) in world.api.functions.clone() {
        if function.behaviour != Behaviour::Works {
            world.update_function(&key, |function| function.behaviour = Behaviour::Works);
        }
    }
    world.run_for(HEALING);
    for (key, function) in world.api.functions.clone() {
        check_recovery(world, &key, &function);
    }
    world.run_for(SILENCE);
    world.check_idle();
    world.check_nothing_leaks();
}

fn set_up(world: &mut World) {
    for name in TENANTS {
        let rng = &mut world.rng;
        let mut limit = |range| (rng.u8(..3) == 0).then(|| rng.u32(range));
        let (pod_limit, calls_in_flight, queued_calls) = (limit(1..5), limit(10..30), limit(2..20));
        let call_limits = TenantLimits { calls_in_flight, queued_calls, ..TenantLimits::default() };
        let starts_per_second = Rate::per_second([0.0, 0.0, 0.5, 20.0][rng.usize(..4)]);
        let tenant =
            Tenant { pool_size: rng.usize(..4), pod_limit, starts_per_second, call_limits };
        world.set_tenant(name, Some(tenant));
    }
    for name in TENANTS {
        for number in 0..world.rng.u8(1..4) {
            let function = random_function(world);
            world.create_function(name, &format!("{name}{number}"), function);
        }
    }
    (0..world.rng.usize(1..4)).for_each(|router| world.start_router(router));
    world.elect_leader();
}

fn check_recovery(world: &mut World, key: &FunctionKey, function: &Function) {
    for router in 0..world.routers.len() {
        let recovers = (0..MAX_RECOVERY_CALLS).any(|_| {
            let ended = world.stats.ended.len();
            world.call(router, key, millis(10));
            world.run_for(seconds(10));
            let mut calls = world.stats.ended[ended..].iter();
            calls.any(|it| it.function == *key && it.result == Ok(function.revision_id()))
        });
        assert!(recovers, "{key:?} does not answer through router {router} after the faults");
    }
}

fn repeat(world: &mut World, times: u32, action: Action) {
    for _ in 0..times {
        let delay = TURMOIL.mul_f64(world.rng.f64());
        world.after(delay, action);
    }
}

fn random_function(world: &mut World) -> Function {
    let rng = &mut world.rng;
    let mut function = match rng.u8(..8) {
        0 => Function::shared(),
        1 | 2 => Function::newdeploy(rng.i32(0..3)),
        _ => Function::pooled(rng.u32(1..4), rng.u32(1..5)),
    };
    let spec = &mut function.spec;
    let is_pooled = spec.concurrency > 1 || spec.requests_per_pod > 1;
    spec.once_only = is_pooled && spec.requests_per_pod == 1 && rng.bool();
    spec.retain_pods = if rng.u8(..4) == 0 { rng.u32(1..3) } else { 0 };
    spec.idle_timeout = seconds([0, 2, 10, 120][rng.usize(..4)]);
    spec.call_timeout = Some(seconds(rng.u64(2..9)));
    spec.target_concurrency = rng.bool().then(|| rng.u32(1..4));
    function.is_verified = rng.bool();
    function.is_version = spec.min_scale == 0 && rng.u8(..6) == 0;
    function.needs_own_pod = is_pooled && rng.u8(..6) == 0;
    // Provisioned pods give way to nobody, so under a limit they could starve another function.
    let has_limit = TENANTS
        .iter()
        .any(|name| world.api.tenants.get(*name).is_none_or(|it| it.pod_limit.is_some()));
    if is_pooled && !function.is_version && !has_limit && rng.bool() {
        let opens = TURMOIL.mul_f64(rng.f64());
        spec.provisioned_pods = rng.u32(..3);
        function.window = rng.bool().then(|| (opens..opens + seconds(20), rng.u32(..4)));
    }
    function
}

/// One call in twenty outlasts every time limit.
fn random_call(world: &mut World) {
    let runs_for = match world.rng.u8(..20) {
        0 => world.delay(9000..30_000),
        1..5 => world.delay(200..1800),
        _ => world.delay(1..100),
    };
    let router = any_router(world);
    any_function(world).iter().for_each(|key| world.call(router, key, runs_for));
}

fn any_router(world: &mut World) -> usize {
    world.rng.usize(..world.routers.len())
}

fn any_function(world: &mut World) -> Option<FunctionKey> {
    world.rng.choice(world.api.functions.keys()).cloned()
}

fn any_pod(world: &mut World, is_loaded: bool) -> Option<model::PodId> {
    let pods = world.processes.iter().filter(|(_, it)| !is_loaded || !it.loaded.is_empty());
    world.rng.choice(pods.map(|(pod, _)| pod.clone()).collect::<Vec<_>>())
}
