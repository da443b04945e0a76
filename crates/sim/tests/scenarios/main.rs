//! Fixed scenarios. Each runs under several seeds, which vary every delay, and the invariants of
//! `checks.rs` hold throughout.
#![cfg(test)]

mod autoscaling;
mod bursts;
mod deployments;
mod failover;
mod hung_pods;
mod pod_faults;
mod provisioned;
mod quota;
mod references;
mod replay;
mod slots;
mod unclaimed_pods;
mod updates;
mod verified_deploys;

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

use invoker::Failure;
use model::FunctionKey;
use sim::{CallResult, Function, Tenant, World, millis, seconds};

const SEEDS: u64 = 20;
const TENANT: &str = "a";
const QUICK: Duration = millis(10);

/// Runs the scenario with one function, a pool of three warm pods and this many routers.
fn scenario(routers: usize, function: Function, run: impl Fn(&mut World, &FunctionKey)) {
    let run = |world: &mut World| {
        world.set_tenant(TENANT, Some(tenant(None)));
        let key = world.create_function(TENANT, "f", function.clone());
        (0..routers).for_each(|router| world.start_router(router));
        world.elect_leader();
        world.run_for(seconds(3));
        run(world, &key);
        world.run_for(seconds(400));
        world.check_nothing_leaks();
    };
    let fails = |world: &mut World| catch_unwind(AssertUnwindSafe(|| run(world))).is_err();
    if let Some(seed) = (0..SEEDS).find(|seed| fails(&mut World::new(*seed))) {
        let mut replay = World::new(seed);
        replay.trace = Some(Vec::new());
        fails(&mut replay);
        panic!("seed {seed} failed after these events:\n{}", replay.trace.unwrap().join("\n"));
    }
}

fn tenant(pod_limit: Option<u32>) -> Tenant {
    Tenant { pool_size: 3, pod_limit, ..Tenant::default() }
}

fn with(mut function: Function, edit: impl FnOnce(&mut scheduler::FunctionSpec)) -> Function {
    edit(&mut function.spec);
    function
}

/// A function that is never idle for long enough, with a time limit of 2 s.
fn long_lived(requests_per_pod: u32, concurrency: u32) -> Function {
    with(Function::pooled(requests_per_pod, concurrency), |spec| {
        (spec.idle_timeout, spec.call_timeout) = (seconds(1000), Some(seconds(2)));
    })
}

/// Makes one quick call, and waits for its end.
fn call(world: &mut World, router: usize, key: &FunctionKey) -> (CallResult, Duration) {
    let before = world.stats.ended.len();
    world.call(router, key, QUICK);
    for _ in 0..10_000 {
        world.run_for(QUICK);
        let mut ended = world.stats.ended[before..].iter();
        if let Some(call) = ended.find(|call| call.router == router && call.function == *key) {
            return (call.result.clone(), call.took);
        }
    }
    panic!("the call has not ended");
}

/// Loads a pod, and forgets what that took.
fn warm_up(world: &mut World, key: &FunctionKey) {
    assert!(call(world, 0, key).0.is_ok());
    world.run_for(seconds(3));
    world.stats = Default::default();
}

fn call_every(world: &mut World, key: &FunctionKey, interval: Duration, count: u32) {
    for _ in 0..count {
        world.call(0, key, QUICK);
        world.run_for(interval);
    }
}

fn answered(world: &World) -> usize {
    world.stats.ended.iter().filter(|call| call.result.is_ok()).count()
}

fn failures(world: &World) -> Vec<Failure> {
    world.stats.ended.iter().filter_map(|call| call.result.clone().err()).collect()
}

fn lost_pods(world: &World) -> Vec<&str> {
    world.stats.lost_pods.iter().map(|fault| fault.reason).collect()
}
