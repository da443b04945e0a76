//! Changed code is tried at once, and the last code that loaded stays startable.

use model::LoadState;
use sim::Behaviour;

use super::*;

fn every_kind() -> [Function; 4] {
    let own_pod = Function { needs_own_pod: true, ..Function::pooled(1, 2) };
    [Function::pooled(1, 2), own_pod, Function::newdeploy(0), Function::shared()]
        .map(|function| Function { is_verified: true, ..function })
}

fn lose_every_pod(world: &mut World, key: &FunctionKey) {
    world.pods_of(key).iter().for_each(|pod| world.evict_pod(&pod.uid));
    world.run_for(seconds(1));
}

#[test]
fn changed_code_is_tried_with_no_call() {
    for function in every_kind() {
        scenario(1, function, |world, key| {
            for (behaviour, state) in
                [(Behaviour::FailsToLoad, LoadState::Failed), (Behaviour::Works, LoadState::Loaded)]
            {
                world.run_for(seconds(200));
                world.update_function(key, |function| function.behaviour = behaviour);
                world.run_for(seconds(4));
                assert_eq!(world.load_state(key), Some(state));
            }
            assert!(world.stats.ended.is_empty());
        });
    }
}

#[test]
fn the_last_code_that_loaded_starts_from_nothing_until_newer_code_has_loaded() {
    for function in every_kind() {
        scenario(1, function, |world, key| {
            world.update_function(key, |function| function.behaviour = Behaviour::FailsToLoad);
            world.run_for(seconds(300));
            assert_eq!(call(world, 0, key).0, Ok("r0".into()));
            lose_every_pod(world, key);
            world.change_leader(seconds(1));
            world.run_for(seconds(3));
            assert_eq!(call(world, 0, key).0, Ok("r0".into()));
            world.update_function(key, |function| function.behaviour = Behaviour::Works);
            world.run_for(seconds(5));
            assert_eq!(call(world, 0, key).0, Ok("r2".into()));
        });
    }
}

#[test]
fn the_old_code_serves_again_after_its_own_loads_have_failed_for_a_time() {
    for function in every_kind() {
        scenario(1, function, |world, key| {
            let set_old_code = |world: &mut World, behaviour| {
                world.edit_function(key, |it| it.earlier = [("r0".into(), behaviour)].into());
            };
            world.update_function(key, |function| function.behaviour = Behaviour::FailsToLoad);
            world.run_for(seconds(300));
            set_old_code(world, Behaviour::FailsToLoad);
            lose_every_pod(world, key);
            assert_eq!(call(world, 0, key).0, Err(Failure::SpecializationFailed));
            world.run_for(seconds(30));
            set_old_code(world, Behaviour::Works);
            world.run_for(seconds(300));
            assert_eq!(call(world, 0, key).0, Ok("r0".into()));
        });
    }
}

#[test]
fn a_call_that_is_the_first_to_try_broken_code_gets_the_old_code() {
    for function in [Function::pooled(1, 1), Function::newdeploy(0)] {
        scenario(1, function, |world, key| {
            warm_up(world, key);
            world.run_for(seconds(30));
            world.update_function(key, |function| function.behaviour = Behaviour::FailsToLoad);
            world.run_for(seconds(5));
            assert_eq!((world.stats.loads, world.load_state(key)), (0, Some(LoadState::Deferred)));
            assert_eq!(call(world, 0, key).0, Ok("r0".into()));
        });
    }
}

#[test]
fn the_old_code_scales_while_the_new_code_is_broken() {
    scenario(1, long_lived(1, 3), |world, key| {
        warm_up(world, key);
        world.update_function(key, |function| function.behaviour = Behaviour::FailsToLoad);
        world.run_for(seconds(1));
        for _ in 0..5 {
            (0..3).for_each(|_| world.call(0, key, millis(1900)));
            world.run_for(seconds(2));
        }
        world.run_for(seconds(3));
        let pods = world.pods_of(key);
        assert_eq!((answered(world), pods.iter().filter(|pod| pod.is_serving()).count()), (15, 3));
    });
}

#[test]
fn many_deploys_under_a_small_limit_are_all_tried_and_leave_room_for_calls() {
    scenario(1, long_lived(1, 1), |world, key| {
        world.set_tenant(TENANT, Some(tenant(Some(4))));
        let function = Function { is_verified: true, ..long_lived(1, 1) };
        let keys: Vec<_> = (0..20)
            .map(|n| world.create_function(TENANT, &format!("g{n}"), function.clone()))
            .collect();
        world.run_for(seconds(20));
        assert!(keys.iter().all(|key| world.load_state(key) == Some(LoadState::Loaded)));
        assert!(call(world, 0, key).0.is_ok());
    });
}

#[test]
fn a_version_has_a_deployment_only_while_it_is_in_use() {
    scenario(1, Function { is_version: true, ..Function::newdeploy(0) }, |world, key| {
        for _ in 0..2 {
            assert!(!world.has_deployment(key));
            assert_eq!(call(world, 0, key).0, Ok("r0".into()));
            world.run_for(seconds(20));
        }
    });
}
