use std::{net::Ipv4Addr, time::Duration};

use super::*;

async fn passes(policy: &Policy, route: &str, client: IpAddr, key: &str) -> Result<(), Denial> {
    policy.admit(route, Some(client), &mut headers("x-api-key", key), 0).await.map(drop)
}

#[tokio::test(start_paused = true)]
async fn each_route_principal_or_network_has_its_own_bucket() {
    let [here, next_door, far] =
        ["2001:db8::1", "2001:db8::2", "2001:db8:1::1"].map(|it| it.parse().unwrap());
    for (by, shares, differs) in [
        ("route", ("r", far, "b"), ("s", here, "a")),
        ("principal", ("s", far, "a"), ("r", here, "b")),
        ("address", ("s", next_door, "b"), ("r", far, "a")),
    ] {
        let limit = json!({"requestsPerSecond": 0.2, "burst": 2, "by": by});
        let (shared, spec) =
            (router(&[]), json!({"apiKeys": [key("a"), key("b")], "rateLimit": limit}));
        let policy = edit(&shared, None, spec.clone());
        assert_eq!(passes(&policy, "r", here, "a").await, Ok(()));
        // Strangers use up only the bucket of their own address.
        assert_eq!(
            passes(&policy, "r", [10, 0, 0, 1].into(), "wrong").await,
            Err(Denial::UnknownKey)
        );
        assert_eq!(passes(&policy, "r", here, "a").await, Ok(()));
        let policy = edit(&shared, Some(&policy), spec);
        assert_eq!(
            passes(&policy, shares.0, shares.1, shares.2).await,
            Err(Denial::RateLimited(5)),
            "{by}"
        );
        assert_eq!(passes(&policy, differs.0, differs.1, differs.2).await, Ok(()), "{by}");
        tokio::time::advance(Duration::from_secs(5)).await;
        assert_eq!(passes(&policy, "r", here, "a").await, Ok(()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_million_addresses_take_bounded_memory_and_free_nobody_from_a_limit() {
    let (shared, heavy) = (router(&[]), IpAddr::from([255, 0, 0, 1]));
    let spec = json!({"rateLimit": {"requestsPerSecond": 0.01, "burst": 2, "by": "address"}});
    let tenants: Vec<_> = (0..13).map(|_| edit(&shared, None, spec.clone())).collect();
    let (bystander, flooded) = tenants.split_first().unwrap();
    let mut none = HeaderMap::new();
    let mut passes =
        async |policy: &Policy, client| policy.admit("r", Some(client), &mut none, 0).await.is_ok();
    for policy in &tenants {
        assert!(passes(policy, heavy).await && passes(policy, heavy).await);
    }
    for number in 0..1_000_000 {
        assert!(
            passes(&flooded[number as usize % flooded.len()], Ipv4Addr::from_bits(number).into())
                .await
        );
        assert!(shared.budget.shared_bytes() < 34 << 20);
    }
    let neighbours = (0..1000).map(|number| IpAddr::from(Ipv4Addr::from_bits(number)));
    for expected in [true, true, false] {
        for client in neighbours.clone() {
            assert_eq!(passes(bystander, client).await, expected);
        }
    }
    for policy in &tenants {
        assert!(!passes(policy, heavy).await);
    }
    tokio::time::sleep(Duration::from_secs(220)).await;
    assert_eq!(shared.budget.shared_bytes(), 0);
}
