//! Divides a tenant's `pods` limit among its Functions and Environments.
//!
//! Pods that Fissile does not start one by one are reserved first: the most that each autoscaler
//! may ask for, the pod of each `infinite` Environment, and each connector. Claimed pool pods come
//! next, and warm pods get the remainder.

use std::{collections::HashMap, sync::Arc};

/// The pods that one resource asks for.
#[derive(Clone, Copy, Debug)]
pub struct PodRequest {
    pub min: u32,
    pub max: u32,
}

impl PodRequest {
    pub fn exactly(pods: u32) -> Self {
        Self { min: pods, max: pods }
    }
}

/// Gives each request one pod, then its minimum, then its maximum, in the order of the requests.
pub fn divide(mut pods: u32, requests: &[PodRequest]) -> Vec<u32> {
    let mut given = vec![0; requests.len()];
    let rounds: [fn(&PodRequest) -> u32; 3] = [|_| 1, |request| request.min, |request| request.max];
    for goal in rounds {
        for (request, given) in requests.iter().zip(&mut given) {
            let more = goal(request).min(request.max).saturating_sub(*given).min(pods);
            (*given, pods) = (*given + more, pods - more);
        }
    }
    given
}

/// Like [`divide`], but gives out only half of the pods beyond the minimums. Otherwise one large
/// `MaxScale` would leave none for pools.
fn divide_beside_pools(pods: u32, requests: &[PodRequest]) -> Vec<u32> {
    let spare = requests.iter().fold(pods, |spare, request| spare.saturating_sub(request.min));
    divide(pods - spare.div_ceil(2), requests)
}

pub struct Quota {
    /// 0 for a suspended tenant.
    pub limit: u32,
    /// The pods left for pools, claimed and warm, after the reservations.
    pub left: u32,
    /// The share of each resource that gets fewer pods than it asked for, by UID.
    caps: HashMap<Arc<str>, u32>,
}

impl Quota {
    /// `requests` are keyed by the UID of their resource, oldest first. `has_pool_functions` says
    /// whether any function needs pool pods.
    pub fn new(
        limit: u32,
        requests: Vec<(Arc<str>, PodRequest)>,
        has_pool_functions: bool,
    ) -> Self {
        let asked: Vec<_> = requests.iter().map(|(_, request)| *request).collect();
        let given = match has_pool_functions {
            true => divide_beside_pools(limit, &asked),
            false => divide(limit, &asked),
        };
        let left = limit - given.iter().sum::<u32>();
        let caps =
            requests.into_iter().zip(given).filter(|((_, request), given)| *given < request.max);
        Self { limit, left, caps: caps.map(|((uid, _), given)| (uid, given)).collect() }
    }

    /// The pods reserved for a resource, if they are fewer than it asks for.
    pub fn cap(&self, uid: &str) -> Option<u32> {
        self.caps.get(uid).copied()
    }

    pub fn caps_any(&self) -> bool {
        !self.caps.is_empty()
    }

    /// How many more pool pods fit when `claimed` pool pods are claimed.
    pub fn room_beside(&self, claimed: usize) -> u32 {
        self.left.saturating_sub(claimed.try_into().unwrap_or(u32::MAX))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_request_gets_one_pod_before_any_gets_two() {
        let requests =
            [PodRequest { min: 1, max: 9 }, PodRequest { min: 3, max: 4 }, PodRequest::exactly(0)];
        let given = [0, 1, 2, 4, 6, 99].map(|pods| divide(pods, &requests));
        assert_eq!(given, [[0, 0, 0], [1, 0, 0], [1, 1, 0], [1, 3, 0], [3, 3, 0], [9, 4, 0]]);
    }

    #[test]
    fn an_autoscaler_leaves_room_for_pool_pods() {
        let given = [1, 2, 3, 500]
            .map(|pods| divide_beside_pools(pods, &[PodRequest { min: 2, max: 999 }]));
        assert_eq!(given, [[1], [2], [2], [251]]);
    }

    #[test]
    fn no_requested_pod_is_withheld_and_a_higher_limit_shrinks_no_share() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let request = |_| PodRequest { min: rng.u32(..5), max: rng.u32(..8) };
            let (requests, pods): (Vec<_>, _) = ((0..5).map(request).collect(), rng.u32(..30));
            let (given, with_more) = (divide(pods, &requests), divide(pods + 1, &requests));
            let asked: u32 = requests.iter().map(|request| request.max).sum();
            assert_eq!(given.iter().sum::<u32>(), pods.min(asked));
            for ((request, given), with_more) in requests.iter().zip(given).zip(with_more) {
                assert!(given <= with_more && with_more <= request.max);
            }
        }
    }
}
