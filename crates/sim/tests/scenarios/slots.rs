//! How many pods a function gets, and how their slots are shared between routers.

use super::*;

#[test]
fn no_router_starves_while_another_floods_the_only_slot() {
    scenario(3, Function::pooled(1, 1), |world, key| {
        (0..300).for_each(|_| world.call(0, key, millis(50)));
        world.run_for(seconds(1));
        for router in [1, 2, 1, 2] {
            let (result, took) = call(world, router, key);
            assert!(result.is_ok() && took < seconds(1), "{result:?} after {took:?}");
        }
    });
}

#[test]
fn occasional_calls_share_one_pod_whichever_router_they_reach() {
    scenario(3, Function::pooled(1, 500), |world, key| {
        for number in 0..30 {
            assert!(call(world, number % 3, key).0.is_ok());
            world.run_for(seconds(3));
        }
        assert_eq!(world.stats.loads, 1);
    });
}

#[test]
fn a_client_that_alternates_between_routers_soon_needs_no_message_for_a_call() {
    for routers in [2, 3] {
        scenario(routers, Function::pooled(1, 500), |world, key| {
            (0..100).for_each(|number| assert!(call(world, number % routers, key).0.is_ok()));
            assert_eq!(world.stats.loads as usize, routers);
            world.stats = Default::default();
            for number in 0..250 {
                assert_eq!(call(world, number % routers, key).1, QUICK + millis(1));
            }
            assert!(world.stats.reports as usize <= 6 * routers, "{} reports", world.stats.reports);
        });
    }
}

#[test]
fn no_router_gets_a_pod_of_its_own_beyond_the_concurrency_or_from_the_tenants_last() {
    for (concurrency, pod_limit) in [(1, None), (500, Some(2))] {
        scenario(2, Function::pooled(1, concurrency), |world, key| {
            world.set_tenant(TENANT, Some(tenant(pod_limit)));
            (0..100).for_each(|number| assert!(call(world, number % 2, key).0.is_ok()));
            assert_eq!(world.stats.loads, 1);
        });
    }
}

#[test]
fn warm_calls_wait_for_nothing_and_cost_one_report_a_second() {
    scenario(2, Function::pooled(4, 1), |world, key| {
        (0..2).for_each(|router| world.call(router, key, QUICK));
        world.run_for(seconds(3));
        world.stats = Default::default();
        for _ in 0..250 {
            (0..2).for_each(|router| world.call(router, key, QUICK));
            world.run_for(2 * QUICK);
        }
        assert_eq!(answered(world), 500);
        assert!(world.stats.ended.iter().all(|call| call.took <= QUICK + millis(1)));
        assert!(world.stats.reports <= 12, "{} reports", world.stats.reports);
    });
}

#[test]
fn a_burst_through_three_routers_fills_the_allowed_pods_and_no_more() {
    scenario(3, Function::pooled(60, 5), |world, key| {
        (0..300).for_each(|number| world.call(number % 3, key, seconds(10)));
        world.run_for(seconds(13));
        assert_eq!((answered(world), world.stats.loads), (300, 5));
    });
}

#[test]
fn calls_beyond_the_concurrency_wait_and_are_refused_at_the_time_limit() {
    scenario(1, long_lived(1, 1), |world, key| {
        warm_up(world, key);
        (0..4).for_each(|_| world.call(0, key, millis(1500)));
        world.run_for(seconds(4));
        assert_eq!((answered(world), failures(world)), (2, vec![Failure::CapacityExceeded; 2]));
    });
}

#[test]
fn retained_pods_outlive_the_idle_time() {
    scenario(1, with(Function::pooled(1, 4), |spec| spec.retain_pods = 2), |world, key| {
        (0..4).for_each(|_| world.call(0, key, seconds(3)));
        world.run_for(seconds(300));
        assert_eq!((world.stats.loads, world.pods_of(key).len()), (4, 2));
    });
}

#[test]
fn idle_time_counts_from_the_last_response() {
    scenario(1, Function::pooled(1, 1), |world, key| {
        world.call(0, key, seconds(20));
        world.run_for(seconds(24));
        assert_eq!((answered(world), world.pods_of(key).len()), (1, 1));
        world.run_for(seconds(3));
        assert_eq!(world.pods_of(key).len(), 0);
    });
}

#[test]
fn once_only_gives_each_call_a_pod_of_its_own_and_deletes_it() {
    let function = with(long_lived(1, 2), |spec| {
        (spec.once_only, spec.call_timeout) = (true, Some(seconds(60)));
    });
    scenario(2, function, |world, key| {
        (0..6).for_each(|number| world.call(number % 2, key, millis(300)));
        world.run_for(seconds(20));
        assert_eq!((answered(world), world.pods_of(key).len()), (6, 0));
    });
}

#[test]
fn a_tenants_cold_starts_do_not_hold_up_another_tenants() {
    scenario(1, Function::pooled(1, 1), |world, key| {
        world.set_tenant("b", Some(Tenant::default()));
        let flood =
            (0..60).map(|n| world.create_function("b", &n.to_string(), Function::pooled(1, 1)));
        let flood: Vec<_> = flood.collect();
        world.run_for(seconds(1));
        flood.iter().for_each(|key| world.call(0, key, QUICK));
        world.run_for(millis(100));
        let (result, took) = call(world, 0, key);
        assert!(result.is_ok() && took < millis(300), "{result:?} after {took:?}");
        assert!(world.stats.loads <= 17, "{} loads began at once", world.stats.loads);
        world.run_for(seconds(10));
        assert_eq!(answered(world), 61);
    });
}

#[test]
fn a_router_gets_its_slots_again_after_an_absence_of_the_tenant_that_the_executor_has_missed() {
    scenario(1, long_lived(1, 1), |world, key| {
        warm_up(world, key);
        world.break_executor_watch(seconds(5));
        world.set_tenant(TENANT, None);
        world.run_for(seconds(1));
        world.set_tenant(TENANT, Some(tenant(None)));
        world.run_for(seconds(10));
        assert!(call(world, 0, key).0.is_ok());
    });
}

#[test]
fn a_call_that_has_given_up_waiting_no_longer_counts_as_waiting() {
    let function = with(long_lived(1, 1), |spec| spec.call_timeout = Some(seconds(3)));
    scenario(1, function, |world, key| {
        warm_up(world, key);
        world.call(0, key, seconds(15));
        world.run_for(seconds(5));
        assert_eq!(call(world, 0, key).0, Err(Failure::CapacityExceeded));
        // A pod that kept calls waiting would be replaced after 20 s.
        world.hang_pod(&world.pods_of(key)[0].uid);
        world.run_for(seconds(60));
        assert_eq!((lost_pods(world), world.stats.loads), (vec![], 0));
    });
}
