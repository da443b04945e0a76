//! Meters against a store that loses requests and answers at random.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::*;

const HOUR: i64 = 3_600_000;

#[derive(Default)]
struct State {
    now: i64,
    positions: HashMap<String, i64>,
    sums: BTreeMap<(String, String, i64), UsageAmounts>,
    faults: Option<fastrand::Rng>,
}

#[derive(Default)]
struct FakeStore(Mutex<State>);

impl UsageStore for FakeStore {
    fn add(&self, batch: UsageBatch) -> BoxFuture<'_, anyhow::Result<i64>> {
        let State { positions, sums, faults, .. } = &mut *self.0.lock();
        let [loses_request, loses_answer] =
            [(); 2].map(|()| faults.as_mut().is_some_and(|it| it.u8(..3) == 0));
        let position = positions.entry(batch.source).or_default();
        if !loses_request && *position <= batch.from {
            *position = batch.to;
            for UsageRecord { tenant, function, hour, amounts } in batch.records {
                *sums.entry((tenant.unwrap().name, function, hour)).or_default() +=
                    amounts.unwrap();
            }
        }
        let answer = (!loses_request && !loses_answer).then_some(*position);
        Box::pin(std::future::ready(answer.ok_or_else(|| anyhow::anyhow!("lost"))))
    }

    fn has_pod(&self) -> bool {
        true
    }

    fn tenant(&self, name: &str) -> Option<Tenant> {
        Some(Tenant { name: name.into(), uid: name.into() })
    }

    fn now(&self) -> i64 {
        self.0.lock().now
    }
}

fn store(seed: u64) -> Arc<FakeStore> {
    let state = State {
        now: 100 * HOUR - 30_000,
        faults: Some(fastrand::Rng::with_seed(seed)),
        ..State::default()
    };
    Arc::new(FakeStore(Mutex::new(state)))
}

#[tokio::test(start_paused = true)]
async fn every_call_counts_once_in_its_hour_whatever_is_lost() {
    for seed in 0..20 {
        let (store, mut expected) = (store(seed), BTreeMap::<_, UsageAmounts>::new());
        let (meter, mut random) = (
            CountMeter::new(store.clone(), &crate::Metrics::default()),
            fastrand::Rng::with_seed(seed),
        );
        for _ in 0..60 {
            store.0.lock().now += 1000;
            for _ in 0..random.usize(..if seed == 0 { 3000 } else { 5 }) {
                let (function, one) = (
                    random.u16(..2500).to_string(),
                    UsageAmounts { calls: 1, ..Default::default() },
                );
                meter.add("a", &function.as_str().into(), one);
                *expected.entry(("a".to_owned(), function, hour_of(store.now()))).or_default() +=
                    one;
            }
            drop(meter.flush().await);
        }
        meter.finish().await;
        assert!(store.0.lock().sums == expected, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn every_second_of_a_pod_counts_once_whichever_replica_sends_it() {
    for seed in 0..50 {
        let (store, mut expected) = (store(seed), BTreeMap::<_, UsageAmounts>::new());
        let replicas =
            [(); 2].map(|()| TimeMeter::new(store.clone(), Kind::Pods, |it| it.subject.clone()));
        let (mut random, mut running) = (fastrand::Rng::with_seed(seed), [false; 4]);
        for _ in 0..60 {
            let pod = random.usize(..running.len());
            let (id, tenant): (Arc<str>, Arc<str>) =
                (pod.to_string().into(), (pod / 2).to_string().into());
            running[pod] ^= true;
            for meter in &replicas {
                match running[pod] {
                    true => meter.start(
                        &id,
                        Activity { tenant: tenant.clone(), subject: "f".into(), memory_bytes: 7 },
                        None,
                    ),
                    false => meter.end(&id, &tenant),
                }
            }
            for pod in (0..running.len()).filter(|pod| running[*pod]) {
                let second =
                    UsageAmounts { pod_millis: 1000, memory_byte_seconds: 7, ..Default::default() };
                *expected
                    .entry(((pod / 2).to_string(), "f".to_owned(), hour_of(store.now())))
                    .or_default() += second;
            }
            store.0.lock().now += 1000;
            if random.u8(..4) == 0 {
                drop(replicas[random.usize(..2)].flush().await);
            }
        }
        store.0.lock().faults = None;
        replicas[0].flush().await.unwrap();
        assert_eq!(store.0.lock().sums, expected, "seed {seed}");
    }
}
