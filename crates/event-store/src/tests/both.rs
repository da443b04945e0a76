use futures::future::join_all;
use model::{Limit, reasons::QUEUE_FULL};

use super::*;

const HOUR: Duration = Duration::from_hours(1);

macro_rules! on_both_stores {
    ($($test:ident)*) => {$(
        mod $test {
            use super::*;

            #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
            async fn sqlite() {
                let folder = TempDir::new().unwrap();
                super::$test(Fixture::on(Sqlite::new(folder.path()))).await;
            }

            #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
            async fn postgres() {
                let (_server, backend) = start_postgres().await;
                super::$test(Fixture::on(backend)).await;
            }
        }
    )*};
}

on_both_stores! {
    a_call_is_delayed_retried_and_leaves_its_result_for_a_day
    an_expired_lease_is_claimed_again_and_a_renewed_one_is_not
    dedup_keys_belong_to_one_tenant_and_last_until_the_call_ends
    the_quota_refuses_one_tenant_and_bounds_its_results
    a_follow_up_is_queued_with_the_end_of_its_call_or_not_at_all
    dead_letters_are_listed_redriven_and_purged_for_one_tenant
    an_added_dead_letter_counts_against_the_quota_and_is_redriven_only_if_it_has_a_function
    each_reader_of_a_topic_gets_its_events_in_order
    a_trigger_advances_only_from_its_checkpoint
    calls_that_are_never_delivered_age_out_and_a_deleted_tenant_goes_at_once
    concurrent_calls_share_transactions_and_are_each_claimed_once
    one_tenants_costly_jobs_do_not_hold_back_anothers
    usage_counts_once_is_listed_in_pages_and_outlives_its_tenant_for_a_time
}

fn reader(id: &str, topic: &str) -> Trigger {
    let (id, topic, function) = (id.to_owned(), topic.to_owned(), "f".to_owned());
    Trigger { id, topic, function, spec: "spec".into(), ..Trigger::default() }
}

fn event(topic: &str, payload: &'static str) -> Publication {
    Publication { topic: topic.to_owned(), depth: 0, payload: payload.into() }
}

async fn a_call_is_delayed_retried_and_leaves_its_result_for_a_day(store: Fixture) {
    let text = "'); DROP TABLE calls; --\0\u{fffd}";
    let id = store.add(NewCall { delay: HOUR, ..call(text) }).await;
    let due = store.now() + millis(HOUR);
    let wakeup = Wakeup { tenant: tenant("a"), queue: "f".to_owned(), due };
    assert_eq!(store.wakeups.0.lock().unwrap()[0], wakeup);
    assert_eq!(store.queues(&tenant("a")).await.unwrap(), [wakeup]);
    let early = store.claim(&tenant("a"), "f", 1).await.unwrap();
    assert_eq!((early.calls.len(), early.next_due), (0, Some(due)));

    store.pass(HOUR);
    let refused = Ending { uses_attempt: false, ..ending(State::Pending, "refused") };
    for retry in [refused, ending(State::Pending, "Http500")] {
        assert_eq!(store.deliver("f", retry).await, [text]);
        assert!(store.take("f").await.is_empty());
        store.pass(Duration::from_secs(5));
    }
    assert_eq!(store.census().await.unwrap().0[0].age, Duration::from_secs(10));
    assert_eq!(store.succeed("f").await, [text]);

    store.pass(HOUR * 23);
    assert!(!store.sweep(&tenant("a")).await.unwrap());
    let found = store.look_up(&id).await.unwrap();
    assert_eq!((found.state, found.attempts, &*found.reason), (State::Finished, 2, ""));
    assert_eq!((found.result, found.payload), ("result".into(), Bytes::new()));
    assert!(store.get(&tenant("b"), &id).await.unwrap().is_none());
    store.pass(HOUR);
    assert!(store.census().await.unwrap().0[0].needs_sweep);
    store.sweep(&tenant("a")).await.unwrap();
    assert!(store.look_up(&id).await.is_none());
    assert_eq!(store.census().await.unwrap(), (Vec::new(), true));
}

async fn an_expired_lease_is_claimed_again_and_a_renewed_one_is_not(store: Fixture) {
    let (a, id) = (tenant("a"), store.add(call("x")).await);
    let (first, _) = store.take("f").await.remove(0);
    for _ in 0..100 {
        store.pass(LEASE / 2);
        store.renew(&a, &first).await.unwrap();
    }
    assert!(store.take("f").await.is_empty());
    assert!(store.look_up(&id).await.unwrap().is_running(store.now()));

    store.pass(LEASE);
    let (second, again) = store.take("f").await.remove(0);
    assert_eq!(again.attempts, 0);
    let finish =
        async |lease| store.finish(&a, lease, ending(State::Finished, ""), UNLIMITED).await;
    assert_eq!(finish(&first).await, Ok(None));
    assert_eq!(finish(&second).await, Ok(Some(State::Finished)));
    assert_eq!(finish(&second).await, Ok(None));
}

async fn dedup_keys_belong_to_one_tenant_and_last_until_the_call_ends(store: Fixture) {
    let keyed = || NewCall { dedup_key: Some("key".to_owned()), ..call("x") };
    let ids = join_all((0..20).map(|_| store.add(keyed()))).await;
    assert!(ids.iter().all(|id| *id == ids[0]));
    let full = Quota { events: Some(1), bytes: None };
    assert_eq!(store.enqueue(&tenant("a"), keyed(), full).await.as_ref(), Ok(&ids[0]));
    assert_ne!(store.enqueue(&tenant("b"), keyed(), UNLIMITED).await.unwrap(), ids[0]);
    assert_eq!(store.succeed("f").await, ["x"]);
    assert_ne!(store.add(keyed()).await, ids[0]);
}

async fn the_quota_refuses_one_tenant_and_bounds_its_results(store: Fixture) {
    let (a, quota) = (tenant("a"), Quota { events: Some(3), bytes: Some(1000) });
    let results = join_all((0..5).map(|_| store.enqueue(&a, call("x"), quota))).await;
    let refused = Err(Error::OverQuota(Limit::QueuedEvents));
    assert_eq!(results.iter().filter(|result| **result == refused).count(), 2);
    let large = store.enqueue(&tenant("b"), call(&"x".repeat(1000)), quota).await;
    assert_eq!(large, Err(Error::OverQuota(Limit::QueuedEventBytes)));
    store.enqueue(&tenant("b"), call("x"), quota).await.unwrap();

    let mut ids = Vec::new();
    for (lease, call) in store.take("f").await {
        let large = Ending { result: vec![0; 200].into(), ..ending(State::Finished, "") };
        store.finish(&a, &lease, large, quota).await.unwrap();
        ids.push(call.id);
    }
    let kept = join_all(ids.iter().map(async |id| store.look_up(id).await.is_some())).await;
    assert_eq!(kept, [false, true, true]);
    store.enqueue(&a, call("x"), quota).await.unwrap();
}

async fn a_follow_up_is_queued_with_the_end_of_its_call_or_not_at_all(store: Fixture) {
    let a = tenant("a");
    let next = Some(FollowUp::Call(NewCall { function: "g".to_owned(), ..call("next") }));
    let success = Ending { follow_up: next, ..ending(State::Finished, "") };
    let end = async |ending: &Ending, quota| {
        let id = store.add(call("x")).await;
        let (lease, _) = store.take("f").await.remove(0);
        for _ in 0..2 {
            store.finish(&a, &lease, ending.clone(), quota).await.unwrap();
        }
        let ended = store.look_up(&id).await.unwrap();
        assert!(ended.reason != QUEUE_FULL || ended.result.is_empty());
        (ended.state, ended.reason)
    };
    assert_eq!(end(&success, Quota { events: Some(1), bytes: None }).await.0, State::Finished);
    assert_eq!(store.succeed("g").await, ["next"]);

    let none = Quota { events: Some(0), bytes: None };
    assert_eq!(end(&success, none).await, (State::Dead, QUEUE_FULL.to_owned()));
    let too_deep = Ending { stop_follow_up: Some("TooDeep"), ..success };
    assert_eq!(end(&too_deep, UNLIMITED).await.0, State::Finished);
    let unread = Some(FollowUp::Publish(event("errors", "x")));
    let failure = Ending { follow_up: unread, ..ending(State::Finished, "Http500") };
    assert_eq!(end(&failure, UNLIMITED).await.0, State::Dead);
    assert_eq!(store.counts().await, (0, 3));

    store.set_triggers(&a, vec![reader("t/1", "errors")], Vec::new()).await.unwrap();
    assert_eq!(end(&failure, UNLIMITED).await.0, State::Finished);
    assert_eq!(store.succeed("t/1").await, ["x"]);
}

async fn dead_letters_are_listed_redriven_and_purged_for_one_tenant(store: Fixture) {
    let (a, b) = (tenant("a"), tenant("b"));
    let ids = join_all((0..300).map(|_| store.add(NewCall { depth: 2, ..call("x") }))).await;
    while !store.deliver("f", ending(State::Dead, "Http4xx")).await.is_empty() {}
    let (mut page, mut listed) = (Page::default(), Vec::new());
    while let calls @ [.., last] = &store.dead_letters(&a, page, 70).await.unwrap()[..] {
        listed.extend(calls.iter().map(|call| call.id.clone()));
        page = Page::from_token(&Page::after(last).token()).unwrap();
    }
    assert_eq!(listed.len(), 300);
    assert!(ids.iter().all(|id| listed.contains(id)));

    assert_eq!(store.purge(&b, Selection::All).await, Ok(0));
    assert_eq!(store.redrive(&b, Selection::Ids(ids.clone())).await, Ok(0));
    store.pass(HOUR * 24 * 13);
    store.sweep(&a).await.unwrap();
    let twice = Selection::Ids(vec![ids[0].clone(), ids[0].clone()]);
    assert_eq!(store.redrive(&a, twice.clone()).await, Ok(1));
    assert_eq!(store.purge(&a, twice).await, Ok(0));
    let (_, again) = store.take("f").await.remove(0);
    assert_eq!((again.since, again.attempts, again.depth), (store.now(), 0, 0));
    assert_eq!(again.payload, "x");
    assert_eq!(store.purge(&a, Selection::All).await, Ok(299));
    assert_eq!(store.counts().await, (1, 0));
}

async fn an_added_dead_letter_counts_against_the_quota_and_is_redriven_only_if_it_has_a_function(
    store: Fixture,
) {
    let (a, quota) = (tenant("a"), Quota { events: Some(301), bytes: None });
    let add = async |function: &str| {
        let (function, reason) = (function.to_owned(), "Why".to_owned());
        let letter = crate::NewDeadLetter {
            function,
            payload: "x".into(),
            reason,
            attempts: 2,
            result: "r".into(),
        };
        store.add_dead_letter(&a, letter, quota).await
    };
    join_all((0..300).map(|_| add(""))).await;
    let added = store.get(&a, &add("f").await.unwrap()).await.unwrap().unwrap();
    assert_eq!(
        (added.state, added.attempts, &*added.reason, &*added.result),
        (State::Dead, 2, "Why", &b"r"[..])
    );
    assert_eq!(add("f").await, Err(crate::Error::OverQuota(Limit::QueuedEvents)));
    assert_eq!(store.redrive(&a, Selection::All).await, Ok(1));
    assert_eq!(store.take("f").await.remove(0).1.payload, "x");
    assert_eq!(store.counts().await, (1, 300));
}

async fn each_reader_of_a_topic_gets_its_events_in_order(store: Fixture) {
    let a = tenant("a");
    let publish = async |text| store.publish(&a, event("orders", text), UNLIMITED).await.unwrap();
    assert!(publish("unread").await.is_empty());
    let readers = vec![reader("t/1", "orders"), reader("t/2", "orders"), reader("t/3", "other")];
    store.set_triggers(&a, readers.clone(), Vec::new()).await.unwrap();
    assert_eq!(store.publish(&tenant("b"), event("orders", "b"), UNLIMITED).await, Ok(Vec::new()));
    for text in ["1", "2", "3"] {
        assert_eq!(publish(text).await.len(), 2);
    }

    assert_eq!(store.deliver("t/1", ending(State::Pending, "Http500")).await, ["1"]);
    assert!(store.take("t/1").await.is_empty(), "a later event overtook one that waits");
    assert_eq!(store.succeed("t/2").await, ["1"]);
    store.pass(HOUR);
    assert_eq!(store.deliver("t/1", ending(State::Dead, "Http500")).await, ["1"]);
    assert_eq!(store.redrive(&a, Selection::All).await, Ok(1));
    for text in ["2", "3"] {
        assert_eq!(store.succeed("t/1").await, [text]);
    }
    assert_eq!(store.deliver("t/1", ending(State::Dead, "Http500")).await, ["1"]);
    publish("4").await;

    // A deleted trigger takes its pending events with it, but not its dead letters.
    store.set_triggers(&a, Vec::new(), vec!["t/2".to_owned()]).await.unwrap();
    assert!(store.take("t/1").await.is_empty());
    assert_eq!(store.counts().await, (3, 1));
    assert_eq!(store.claim(&a, "t/2", 0).await.unwrap().trigger, Some("spec".into()));
    assert_eq!(store.redrive(&a, Selection::All).await, Ok(1));
    assert_eq!(store.succeed("f").await, ["1"]);
}

async fn a_trigger_advances_only_from_its_checkpoint(store: Fixture) {
    let (a, trigger) = (tenant("a"), Trigger { start: 5, ..reader("t/1", "") });
    store.set_triggers(&a, vec![trigger.clone()], Vec::new()).await.unwrap();
    assert_eq!(store.tenants_with_triggers().await.unwrap(), [tenant("a")]);
    let object = Object { uid: "u".to_owned(), name: "pod".to_owned(), version: Some(6) };
    let step = Progress { from: 5, to: 6, calls: vec![call("x")], objects: vec![object.clone()] };
    let full = store.advance(&a, &trigger, step.clone(), Quota { events: Some(0), bytes: None });
    assert_eq!(full.await, Err(Error::OverQuota(Limit::QueuedEvents)));
    for is_first in [true, false] {
        assert_eq!(store.advance(&a, &trigger, step.clone(), UNLIMITED).await, Ok(is_first));
    }
    store.set_triggers(&a, vec![trigger.clone()], Vec::new()).await.unwrap();
    assert_eq!(store.checkpoint(&a, &trigger).await, Ok(Some(6)));
    assert_eq!(store.objects(&a, &trigger).await.unwrap(), [object]);

    let edited = Trigger { revision: "2".to_owned(), ..trigger.clone() };
    store.set_triggers(&a, vec![edited.clone()], Vec::new()).await.unwrap();
    assert_eq!(store.checkpoint(&a, &trigger).await, Ok(None));
    assert_eq!(store.checkpoint(&a, &edited).await, Ok(Some(5)));
    assert_eq!(store.objects(&a, &edited).await.unwrap(), []);
    assert_eq!(store.succeed("f").await, ["x"]);
}

async fn calls_that_are_never_delivered_age_out_and_a_deleted_tenant_goes_at_once(store: Fixture) {
    let (a, b, id) = (tenant("a"), tenant("b"), store.add(call("x")).await);
    join_all((0..300).map(|_| store.enqueue(&b, call("x"), UNLIMITED))).await;
    store.discard(&b).await.unwrap();
    assert_eq!([store.sweep(&b).await, store.sweep(&b).await], [Ok(true), Ok(false)]);

    for (days, counts) in [(7, (1, 0)), (1, (0, 1)), (13, (0, 1)), (1, (0, 0))] {
        store.pass(HOUR * 24 * days);
        store.sweep(&a).await.unwrap();
        assert_eq!(store.counts().await, counts);
        if counts.1 == 1 {
            assert_eq!(store.look_up(&id).await.unwrap().reason, EVENT_AGE_EXCEEDED);
        }
    }
}

async fn concurrent_calls_share_transactions_and_are_each_claimed_once(store: Fixture) {
    let texts: Vec<_> = (1000..2000).map(|number| number.to_string()).collect();
    join_all(texts.iter().map(|text| store.add(call(text)))).await;
    assert!(store.transactions() < 500, "{}", store.transactions());
    let mut delivered = join_all((0..12).map(|_| store.succeed("f"))).await.concat();
    delivered.sort();
    assert_eq!(delivered, texts);
}

async fn one_tenants_costly_jobs_do_not_hold_back_anothers(store: Fixture) {
    let (a, before) = (tenant("a"), store.transactions());
    let missing = || Selection::Ids((0..256).map(|number| number.to_string()).collect());
    assert!(join_all((0..20).map(|_| store.purge(&a, missing()))).await.iter().all(Result::is_ok));
    // Another tenant's job joins the next transaction, so it waits for two of these at most.
    assert!(store.transactions() - before >= 20);
}

async fn usage_counts_once_is_listed_in_pages_and_outlives_its_tenant_for_a_time(store: Fixture) {
    let hour = store.now() / 3_600_000 * 3600;
    let add = async |source: &str, positions, records| {
        store.add_usage(source.into(), positions, records).await.unwrap()
    };
    let batch =
        vec![used(hour, "a", "f", 5), used(hour, "b", "", 1), used(hour - 3600, "a", "g", 1)];
    let repeats = join_all((0..4).map(|_| add("one", [0, 10], batch.clone()))).await;
    assert_eq!(repeats, [10; 4]);
    assert_eq!(add("one", [9, 20], batch.clone()).await, 10);
    assert_eq!(add("two", [7, 8], vec![used(hour, "a", "f", 2)]).await, 8);
    store.discard(&tenant("a")).await.unwrap();

    let list = async |uid: &str, first, end, count| {
        store.usage(uid.into(), first, end, count).await.unwrap()
    };
    let sum = UsageRecord { amounts: [7, 7, 7, 7, 7, 7, 5], ..batch[0].clone() };
    let all = [batch[2].clone(), sum, batch[1].clone()];
    assert_eq!(list("", UsageKey::default(), i64::MAX, 9).await, all);
    assert_eq!(list("", all[1].key.clone(), i64::MAX, 1).await, all[1..2]);
    assert_eq!(list("", UsageKey::default(), hour, 9).await, all[..1]);
    assert_eq!(list("uid-of-b", all[0].key.clone(), i64::MAX, 1).await, all[2..]);
    store.pass(24 * HOUR);
    assert_eq!(store.sweep_usage(24 * HOUR).await, Ok(false));
    assert_eq!(list("", UsageKey::default(), i64::MAX, 9).await, all[1..]);
}
