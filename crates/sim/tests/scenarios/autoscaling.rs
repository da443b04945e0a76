//! Deployments whose replicas follow the calls in flight.

use super::*;

fn by_calls(target: u32) -> Function {
    with(Function::newdeploy(0), |spec| {
        (spec.target_concurrency, spec.idle_timeout) = (Some(target), seconds(60));
    })
}

#[test]
fn replicas_follow_the_calls_of_all_routers_from_zero_and_back() {
    scenario(2, by_calls(2), |world, key| {
        world.run_for(seconds(70));
        assert_eq!(world.pods_of(key).len(), 0);
        (0..5).for_each(|call| world.call(call % 2, key, seconds(20)));
        for (wait, pods) in [(5, 3), (40, 3), (15, 1), (30, 0)] {
            world.run_for(seconds(wait));
            assert_eq!(world.pods_of(key).len(), pods);
        }
        assert_eq!(answered(world), 5);
    });
}

#[test]
fn replicas_stop_at_max_scale_and_survive_a_change_of_leader() {
    scenario(1, by_calls(1), |world, key| {
        (0..9).for_each(|_| world.call(0, key, seconds(10)));
        world.run_for(seconds(12));
        let pods = world.pods_of(key);
        world.change_leader(seconds(1));
        world.run_for(seconds(20));
        assert_eq!((pods.len(), answered(world), world.pods_of(key)), (4, 9, pods));
    });
}

#[test]
fn calls_that_reach_the_last_pod_as_it_stops_bring_replicas_back() {
    scenario(1, by_calls(2), |world, key| {
        let serving =
            |world: &World| world.pods_of(key).iter().filter(|pod| pod.is_serving()).count();
        warm_up(world, key);
        world.run_for(seconds(55));
        world.break_router_watch(0, seconds(8));
        while serving(world) > 0 {
            world.run_for(Duration::from_millis(1));
        }
        (0..4).for_each(|_| world.call(0, key, seconds(20)));
        world.run_for(seconds(10));
        assert_eq!(serving(world), 2);
    });
}
