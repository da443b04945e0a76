//! What can happen between a pod's load and its claim.

use super::*;

/// Starts a call of 10 s on a pod whose claim cannot be written.
fn call_with_api_server_down(world: &mut World, key: &FunctionKey) {
    (world.write_failure_rate, world.drops_failed_writes) = (1.0, true);
    world.call(0, key, seconds(10));
    world.run_for(millis(500));
    assert_eq!((world.stats.loads, world.pods_of(key).len()), (1, 0));
}

#[test]
fn a_pool_serves_cold_starts_while_the_api_server_is_down() {
    scenario(2, Function::pooled(1, 1), |world, key| {
        let others = ["g", "h"].map(|name| world.create_function(TENANT, name, long_lived(1, 1)));
        world.run_for(seconds(1));
        world.break_executor_watch(seconds(8));
        call_with_api_server_down(world, key);
        for other in &others {
            let (result, took) = call(world, 1, other);
            assert!(result.is_ok() && took < millis(200), "{result:?} after {took:?}");
        }
        world.write_failure_rate = 0.0;
        world.run_for(seconds(10));
        assert_eq!((answered(world), world.stats.loads, world.warm_pods(TENANT).len()), (3, 3, 3));
        assert!(others.iter().all(|key| world.pods_of(key).iter().any(|pod| pod.is_serving())));
    });
}

#[test]
fn a_new_leader_lets_the_call_end_keeps_the_concurrency_and_replaces_the_pod() {
    scenario(2, Function::pooled(1, 1), |world, key| {
        let warm = world.warm_pods(TENANT);
        let others =
            ["g", "h", "i"].map(|name| world.create_function(TENANT, name, long_lived(1, 1)));
        call_with_api_server_down(world, key);
        world.change_leader(millis(500));
        world.write_failure_rate = 0.0;
        world.run_for(seconds(2));
        others.iter().for_each(|other| assert!(call(world, 1, other).0.is_ok()));
        let (result, took) = call(world, 1, key);
        assert!(result.is_ok() && took > seconds(5), "{result:?} after {took:?}");
        assert_eq!((answered(world), failures(world)), (5, vec![]));
        assert!(world.warm_pods(TENANT).iter().all(|pod| warm.iter().all(|it| it.uid != pod.uid)));
    });
}

#[test]
fn a_pool_that_shrinks_ends_no_call() {
    scenario(1, Function::pooled(1, 1), |world, key| {
        call_with_api_server_down(world, key);
        world.resize_pool(TENANT, 0);
        world.run_for(seconds(1));
        world.write_failure_rate = 0.0;
        world.run_for(seconds(10));
        assert!(answered(world) == 1 && call(world, 0, key).0.is_ok());
    });
}

#[test]
fn a_pod_that_a_lost_leader_had_loaded_fails_no_other_functions_call() {
    scenario(1, long_lived(1, 1), |world, key| {
        let other = world.create_function(TENANT, "g", long_lived(1, 1));
        world.call(0, key, QUICK);
        world.run_for(millis(7));
        world.change_leader(millis(500));
        world.run_for(millis(100));
        assert!(call(world, 0, &other).0.is_ok());
        world.run_for(seconds(2));
        assert_eq!(answered(world), 2);
    });
}

#[test]
fn unclaimed_pods_count_against_the_tenants_limit() {
    scenario(1, Function::pooled(1, 1), |world, key| {
        let other = world.create_function(TENANT, "g", long_lived(1, 1));
        world.set_tenant(TENANT, Some(tenant(Some(1))));
        world.run_for(seconds(1));
        call_with_api_server_down(world, key);
        assert_eq!(call(world, 0, &other).0, Err(Failure::OverLimit(model::Limit::Pods)));
        world.write_failure_rate = 0.0;
    });
}

#[test]
fn an_idle_pod_stays_in_service_until_the_api_server_is_back() {
    scenario(1, Function::pooled(1, 1), |world, key| {
        call_with_api_server_down(world, key);
        world.run_for(seconds(60));
        assert!(call(world, 0, key).0.is_ok() && world.stats.loads == 1);
        world.write_failure_rate = 0.0;
        world.run_for(seconds(30));
        assert_eq!((world.pods_of(key).len(), world.warm_pods(TENANT).len()), (0, 3));
    });
}

#[test]
fn a_tenant_that_leaves_before_the_executor_sees_a_claim_keeps_that_pods_call() {
    scenario(3, Function::pooled(1, 1), |world, key| {
        world.max_watch_lag = seconds(3);
        world.call(0, key, seconds(10));
        world.run_for(millis(200));
        for router in [1, 2] {
            world.break_router_watch(router, seconds(5));
            world.call(router, key, QUICK);
        }
        world.run_for(millis(20));
        world.set_tenant(TENANT, None);
        world.run_for(seconds(20));
        assert_eq!((answered(world), world.pods_of(key).len()), (1, 0));
    });
}

#[test]
fn a_once_only_pod_whose_call_is_late_counts_until_it_can_be_deleted() {
    let function = with(long_lived(1, 1), |spec| spec.once_only = true);
    scenario(1, function, |world, key| {
        world.break_executor_watch(seconds(10));
        world.call(0, key, seconds(60));
        world.run_for(seconds(1));
        world.call(0, key, QUICK);
        world.run_for(seconds(5));
        assert_eq!(world.stats.loads, 1);
    });
}
