//! Pods that are loaded before any call.

use super::*;

fn provisioned(pods: u32, concurrency: u32) -> Function {
    with(Function::pooled(1, concurrency), |spec| spec.provisioned_pods = pods)
}

/// The revision of each pod that serves and has the label.
fn labelled(world: &World, key: &FunctionKey) -> Vec<String> {
    let pods = world.pods_of(key).into_iter().filter(|pod| pod.provisioned && pod.is_serving());
    pods.map(|pod| pod.revision.to_string()).collect()
}

#[test]
fn they_are_loaded_first_and_outlast_idleness_losses_and_leaders() {
    scenario(1, provisioned(3, 5), |world, key| {
        world.run_for(seconds(100));
        assert_eq!((labelled(world, key).len(), world.stats.loads), (3, 3));
        world.change_leader(seconds(1));
        world.evict_pod(&world.pods_of(key)[0].uid);
        world.run_for(seconds(10));
        assert_eq!((labelled(world, key).len(), world.stats.loads), (3, 4));
    });
}

#[test]
fn an_update_never_leaves_fewer_even_at_both_limits() {
    scenario(1, provisioned(3, 3), |world, key| {
        world.set_tenant(TENANT, Some(tenant(Some(3))));
        world.run_for(seconds(5));
        world.update_function(key, |_| {});
        for _ in 0..1000 {
            world.run_for(QUICK);
            assert!(world.loaded_pods(key) >= 3);
        }
        assert_eq!(labelled(world, key), ["r1"; 3]);
    });
}

#[test]
fn they_stay_within_the_tenants_limit_and_grow_when_it_has_room() {
    scenario(1, long_lived(1, 1), |world, other| {
        world.set_tenant(TENANT, Some(tenant(Some(3))));
        warm_up(world, other);
        let key = &world.create_function(TENANT, "g", provisioned(4, 9));
        world.run_for(seconds(10));
        assert_eq!(labelled(world, key).len(), 2);
        world.delete_function(other);
        world.run_for(seconds(10));
        assert_eq!(labelled(world, key).len(), 3);
    });
}

#[test]
fn a_window_replaces_the_target_while_it_is_open() {
    for (target, during) in [(0, 2), (2, 0)] {
        let window = Some((seconds(100)..seconds(200), during));
        scenario(1, Function { window, ..provisioned(target, 5) }, |world, key| {
            for (wait, pods) in [(90, target), (20, during), (80, during), (20, target)] {
                world.run_for(seconds(wait));
                let found = [labelled(world, key).len(), world.pods_of(key).len()];
                assert_eq!(found, [pods as usize; 2]);
            }
        });
    }
}

#[test]
fn a_leader_with_an_outdated_cache_puts_back_a_label_that_the_last_one_removed() {
    let function = with(long_lived(1, 1), |spec| spec.provisioned_pods = 1);
    let function = Function { window: Some((seconds(10)..seconds(12), 0)), ..function };
    scenario(1, function, |world, key| {
        world.break_executor_watch(seconds(20));
        world.run_for(seconds(8));
        assert_eq!(labelled(world, key).len(), 0);
        world.change_leader(seconds(2));
        world.run_for(seconds(30));
        assert_eq!(labelled(world, key).len(), 1);
    });
}
