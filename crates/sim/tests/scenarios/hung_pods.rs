//! Pods that stop answering, and calls that outlast their time limit.

use model::reasons::UNRESPONSIVE;

use super::*;

#[test]
fn a_hung_pod_costs_one_timeout_and_is_replaced() {
    for requests_per_pod in [1, 10] {
        scenario(1, long_lived(requests_per_pod, 5), |world, key| {
            warm_up(world, key);
            let hung = world.pods_of(key)[0].uid.clone();
            world.hang_pod(&hung);
            call_every(world, key, seconds(3), 10);
            assert_eq!((answered(world), failures(world)), (9, vec![Failure::FunctionTimeout]));
            assert_eq!(lost_pods(world), [UNRESPONSIVE]);
            assert!(world.pods_of(key).iter().all(|pod| pod.uid != hung));
        });
    }
}

#[test]
fn a_deadlocked_pod_that_passes_probes_costs_two_timeouts() {
    scenario(1, long_lived(10, 5), |world, key| {
        warm_up(world, key);
        for _ in 0..2 {
            world.call(0, key, seconds(9999));
            world.run_for(seconds(3));
        }
        call_every(world, key, seconds(3), 10);
        assert_eq!((answered(world), world.stats.loads, world.pods_of(key).len()), (10, 1, 1));
        assert_eq!(lost_pods(world), [UNRESPONSIVE]);
    });
}

#[test]
fn a_call_that_timed_out_keeps_its_slot_and_its_pod_lives() {
    scenario(1, long_lived(1, 5), |world, key| {
        warm_up(world, key);
        world.call(0, key, seconds(60));
        world.run_for(seconds(3));
        call_every(world, key, seconds(3), 30);
        assert_eq!((answered(world), world.stats.loads, world.pods_of(key).len()), (30, 1, 2));
        assert_eq!(lost_pods(world), [""; 0]);
    });
}

#[test]
fn a_call_that_never_ends_loses_its_pod_sooner_if_others_wait_for_it() {
    for (others_wait, time) in [(false, 300), (true, 20)] {
        scenario(1, long_lived(1, 1), |world, key| {
            warm_up(world, key);
            world.call(0, key, seconds(9999));
            let run_for = |world: &mut World, time: u32| match others_wait {
                true => call_every(world, key, seconds(1), time),
                false => world.run_for(seconds(time.into())),
            };
            run_for(world, time);
            assert_eq!(lost_pods(world), [""; 0]);
            run_for(world, 4);
            assert_eq!(lost_pods(world), [UNRESPONSIVE]);
            assert_eq!(answered(world) > 0, others_wait);
        });
    }
}

#[test]
fn a_hung_pod_of_a_deployment_is_replaced() {
    let function = with(Function::newdeploy(1), |spec| spec.call_timeout = Some(seconds(2)));
    scenario(1, function, |world, key| {
        warm_up(world, key);
        world.hang_pod(&world.pods_of(key)[0].uid);
        call_every(world, key, seconds(3), 10);
        assert_eq!(lost_pods(world), [UNRESPONSIVE]);
        assert!(call(world, 0, key).0.is_ok());
    });
}

#[test]
fn a_slot_that_was_overdue_when_its_router_was_cut_off_still_protects_its_next_call() {
    scenario(1, long_lived(1, 1), |world, key| {
        warm_up(world, key);
        world.call(0, key, seconds(3));
        world.run_for(millis(2500));
        world.cut_stream(0, seconds(4));
        world.run_for(seconds(1));
        world.call(0, key, seconds(1));
        world.run_for(millis(100));
        world.delete_function(key);
        world.run_for(seconds(5));
        assert_eq!((answered(world), failures(world)), (1, vec![Failure::FunctionTimeout]));
    });
}
