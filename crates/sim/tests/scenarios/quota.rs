//! A tenant's limits `pods` and `startsPerSecond`.

use model::{Limit, Rate, reasons};

use super::*;

fn set_limit(world: &mut World, pods: u32) {
    world.set_tenant(TENANT, Some(tenant(Some(pods))));
    world.run_for(seconds(1));
}

#[test]
fn over_the_limit_calls_wait_only_for_a_pod_that_exists() {
    scenario(2, Function::pooled(1, 9), |world, key| {
        set_limit(world, 0);
        assert_eq!(call(world, 0, key).0, Err(Failure::OverLimit(Limit::Pods)));
        set_limit(world, 2);
        (0..8).for_each(|number| world.call(number % 2, key, seconds(1)));
        world.run_for(seconds(8));
        assert_eq!((answered(world), world.stats.loads), (8, 2));
    });
}

#[test]
fn an_idle_pod_gives_way_to_a_function_that_has_none() {
    scenario(1, long_lived(1, 1), |world, idle| {
        let other = world.create_function(TENANT, "g", long_lived(1, 1));
        set_limit(world, 1);
        warm_up(world, idle);
        assert_eq!(call(world, 0, &other).0, Err(Failure::OverLimit(Limit::Pods)));
        world.run_for(seconds(1));
        assert!(call(world, 0, &other).0.is_ok() && world.pods_of(idle).is_empty());
    });
}

#[test]
fn a_tenant_at_its_limit_can_update() {
    scenario(1, long_lived(1, 9), |world, key| {
        set_limit(world, 1);
        warm_up(world, key);
        world.update_function(key, |_| {});
        world.run_for(seconds(3));
        assert_eq!((call(world, 0, key).0, world.pods_of(key).len()), (Ok("r1".into()), 1));
    });
}

#[test]
fn a_router_that_is_told_of_anothers_refusal_is_also_told_when_that_is_over() {
    scenario(2, Function::pooled(1, 1), |world, key| {
        let other = world.create_function(TENANT, "g", Function::pooled(1, 1));
        set_limit(world, 1);
        world.call(0, &other, seconds(10));
        world.run_for(seconds(1));
        for _ in 0..20 {
            world.call(0, key, QUICK);
            let gap = world.delay(0..8);
            world.run_for(gap);
            world.call(1, key, QUICK);
            world.run_for(millis(200));
        }
        world.run_for(seconds(20));
        (0..2).for_each(|router| assert!(call(world, router, key).0.is_ok()));
    });
}

#[test]
fn starts_keep_to_the_tenants_rate_after_a_burst_and_delay_no_other_tenant() {
    scenario(1, Function::pooled(1, 1), |world, key| {
        let starts_per_second = Rate::per_second(2.0);
        world.set_tenant("b", Some(Tenant { starts_per_second, ..tenant(None) }));
        let flood = (0..30).map(|n| world.create_function("b", &n.to_string(), long_lived(1, 1)));
        let flood: Vec<_> = flood.collect();
        world.run_for(seconds(1));
        flood.iter().for_each(|key| world.call(0, key, QUICK));
        world.run_for(millis(4200));
        assert_eq!(world.stats.starts, 10 + 8);
        assert!(call(world, 0, key).1 < millis(200));
        world.run_for(seconds(8));
        assert_eq!(answered(world), 31);
    });
}

#[test]
fn a_start_that_waits_too_long_for_the_rate_says_so_and_a_raised_rate_applies() {
    scenario(1, Function::pooled(1, 1), |world, key| {
        let limit =
            |rate| Some(Tenant { starts_per_second: Rate::per_second(rate), ..tenant(None) });
        world.set_tenant(TENANT, limit(0.001));
        let other = world.create_function(TENANT, "g", Function::pooled(1, 1));
        world.run_for(seconds(1));
        warm_up(world, key);
        assert_eq!(call(world, 0, &other).0, Err(Failure::SpecializationFailed));
        let reason = world.stats.last_start.clone().unwrap().unwrap_err().reason;
        assert_eq!(reason, reasons::START_RATE_REACHED);
        world.run_for(seconds(2));
        world.call(0, &other, QUICK);
        world.run_for(seconds(1));
        world.set_tenant(TENANT, limit(10.0));
        world.run_for(seconds(2));
        assert_eq!(answered(world), 1);
    });
}

#[test]
fn a_throttled_start_says_so_while_it_waits_and_a_lifted_limit_is_forgotten() {
    for lifted in [None, Rate::per_second(10.0)] {
        scenario(1, Function::pooled(1, 1), |world, key| {
            let limit = |starts_per_second| Some(Tenant { starts_per_second, ..tenant(None) });
            world.set_tenant(TENANT, limit(Rate::per_second(0.001)));
            let other = world.create_function(TENANT, "g", Function::pooled(1, 1));
            world.run_for(seconds(1));
            warm_up(world, key);
            world.call(0, &other, QUICK);
            world.run_for(seconds(4));
            assert_eq!(world.stats.last_start, None);
            world.run_for(seconds(2));
            let reason = world.stats.last_start.clone().unwrap().unwrap_err().reason;
            assert_eq!((reason, world.stats.ended.len()), (reasons::START_RATE_REACHED, 0));
            world.set_tenant(TENANT, limit(lifted));
            world.run_for(seconds(2));
            assert_eq!((answered(world), world.stats.last_start.clone()), (1, Some(Ok(()))));
        });
    }
}

#[test]
fn a_pod_whose_only_call_hangs_gives_way_to_a_function_that_has_none() {
    scenario(1, long_lived(1, 1), |world, hung| {
        let other = world.create_function(TENANT, "g", long_lived(1, 1));
        set_limit(world, 1);
        world.call(0, hung, seconds(9999));
        for (wait, has_room) in [(10, false), (0, false), (20, false), (0, true)] {
            world.run_for(seconds(wait + 1));
            assert_eq!(call(world, 0, &other).0.is_ok(), has_room);
        }
    });
}
