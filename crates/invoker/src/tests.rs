//! Whole calls through the pipeline, against real sockets.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use axum::body::Body;
use http::Request;
use model::{ExecutorType, FunctionPod, Limit};
use slots::Capacity;
use tokio::{net::TcpSocket, task::JoinHandle, time::Instant};

use crate::{testing::*, *};

mod splits;

const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

fn call_with(
    harness: &Harness,
    source: Source<'static>,
    deadline: Option<Duration>,
) -> JoinHandle<Outcome> {
    call_callee(Callee::Function(harness.function.clone()), source, deadline)
}

fn call_callee(
    callee: Callee,
    source: Source<'static>,
    deadline: Option<Duration>,
) -> JoinHandle<Outcome> {
    tokio::spawn(async move {
        let (function, split) = callee.pick().unwrap();
        let request = Request::post("/prefix/rest").header("x-fission-timer-name", "forged");
        let request = request.body(Body::empty()).unwrap();
        let principal = match source {
            Source::Timer { .. } => Principal::Platform,
            _ => Principal::Client([10, 0, 0, 7].into()),
        };
        let request_id = &RequestId::of(request.headers());
        let deadline = deadline.map(|after| Instant::now() + after);
        invoke(Invocation { function, split, request, request_id, source, principal, deadline })
            .await
    })
}

fn call(harness: &Harness) -> JoinHandle<Outcome> {
    call_with(harness, Source::Direct { prefix_len: 0 }, None)
}

/// The outcome, as `Kind(Failure)` or as the function's status.
async fn outcome(call: JoinHandle<Outcome>) -> String {
    match soon(call).await.unwrap() {
        Outcome::Responded(response) => response.status().as_str().to_owned(),
        other => format!("{other:?}"),
    }
}

async fn receive(pod: &tokio::net::TcpListener) -> Peer {
    let mut peer = Peer::accept(pod).await;
    peer.head().await;
    peer
}

/// An address that refuses connections for as long as the socket lives.
fn dead_pod() -> (TcpSocket, SocketAddr) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

fn served_pod(harness: &Harness, executor: ExecutorType, address: SocketAddr) -> Arc<FunctionPod> {
    Arc::new(FunctionPod {
        uid: address.to_string().into(),
        executor,
        function: Some(harness.key().clone()),
        address: Some(address),
        healthy: true,
        served: true,
        loaded_at_restart: Some(0),
        ..FunctionPod::default()
    })
}

#[tokio::test]
async fn each_source_gives_the_function_its_own_path_and_headers() {
    let (harness, (pod, address)) = (Harness::new(MAX_WAIT), listen().await);
    harness.grant(&[address], Capacity::Growing);
    let params = vec![("x-fission-params-id".parse().unwrap(), b"7".into())];
    for (source, path, header) in [
        (
            Source::Route { template: "/{id}", path: UpstreamPath::Root, params },
            "/",
            "X-Fission-Params-Id: 7",
        ),
        (Source::Direct { prefix_len: 7 }, "/rest", "X-Forwarded-For: 10.0.0.7"),
        (Source::Timer { name: "nightly" }, "/prefix/rest", "X-Fission-Timer-Name: nightly"),
    ] {
        let call = call_with(&harness, source, None);
        let mut peer = Peer::accept(&pod).await;
        let head = peer.head().await;
        assert!(head.starts_with(&format!("POST {path} ")) && head.contains(header), "{head}");
        assert!(head.contains("X-Fission-Function-Name: f") && !head.contains("forged"), "{head}");
        peer.write("HTTP/1.1 503 Busy\r\nConnection: close\r\nContent-Length: 0\r\n\r\n").await;
        assert_eq!(outcome(call).await, "503");
    }
}

#[tokio::test]
async fn a_cold_call_reports_its_demand_and_runs_once_a_slot_is_granted() {
    let (harness, (pod, address)) = (Harness::new(MAX_WAIT), listen().await);
    let calls = [call(&harness), call(&harness)];
    harness.reports(|report| report.waiting == 2).await;
    harness.grant(&[address], Capacity::AtLimit);
    let mut peer = receive(&pod).await;
    assert_eq!(harness.report().waiting, 1, "the pod has one slot");
    peer.write(OK).await;
    peer.head().await;
    peer.write(OK).await;
    for call in calls {
        assert_eq!(outcome(call).await, "200");
    }
}

#[tokio::test]
async fn a_call_that_a_pod_refuses_goes_to_the_next_pod() {
    let (harness, (pod, address), dead) = (Harness::new(MAX_WAIT), listen().await, dead_pod());
    harness.grant(&[dead.1, address], Capacity::Growing);
    let call = call(&harness);
    receive(&pod).await.write(OK).await;
    assert_eq!(outcome(call).await, "200");
    assert!(harness.report().pods[0].unusable);
}

#[tokio::test]
async fn a_call_that_every_pod_refuses_was_not_sent() {
    let (harness, dead) = (Harness::new(MAX_WAIT), dead_pod());
    harness.grant(&[dead.1; MAX_ATTEMPTS as usize + 1], Capacity::Growing);
    assert_eq!(outcome(call(&harness)).await, "NotSent(ConnectionRefused)");
    assert_eq!(
        harness.report().pods.iter().filter(|pod| pod.unusable).count(),
        MAX_ATTEMPTS as usize
    );
}

#[tokio::test]
async fn a_call_with_a_broken_response_may_have_run_and_is_not_retried() {
    for response in [
        "",
        "not http\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-",
        "HTTP/1.1 101 Switching Protocols\r\n\r\n",
    ] {
        let (harness, (pod, address), (_spare, other)) =
            (Harness::new(MAX_WAIT), listen().await, listen().await);
        harness.grant(&[address, other], Capacity::Growing);
        let call = call(&harness);
        receive(&pod).await.write(response).await;
        drop(pod);
        assert_eq!(outcome(call).await, "MaybeRan(FunctionError)", "{response:?}");
        assert!(harness.report().pods.iter().all(|pod| pod.busy == 0 || pod.unusable));
    }
}

#[tokio::test]
async fn a_call_that_times_out_keeps_its_slot_until_the_pod_answers() {
    let (harness, (pod, address)) = (Harness::new(BRIEF), listen().await);
    harness.grant(&[address], Capacity::AtLimit);
    let slow = call(&harness);
    let mut peer = receive(&pod).await;
    assert_eq!(outcome(slow).await, "MaybeRan(FunctionTimeout)");
    assert_eq!(harness.report().stalls[0].overdue_calls, 1);
    // The server closes the probe's connection, so only the slot keeps the next call out.
    drop(Peer::accept(&pod).await);
    harness.reports(|report| report.stalls[0].unresponsive_for.is_none()).await;
    assert_eq!(outcome(call(&harness)).await, "Rejected(CapacityExceeded)");
    peer.write(OK).await;
    harness.reports(|report| report.stalls.is_empty() && report.pods[0].busy == 0).await;
}

#[tokio::test]
async fn a_caller_who_hangs_up_or_has_a_deadline_frees_no_slot() {
    for deadline in [None, Some(BRIEF)] {
        let (harness, (pod, address)) = (Harness::new(MAX_WAIT), listen().await);
        harness.grant(&[address], Capacity::Growing);
        let first = call_with(&harness, Source::Direct { prefix_len: 0 }, deadline);
        let peer = receive(&pod).await;
        match deadline {
            Some(_) => assert_eq!(outcome(first).await, "MaybeRan(FunctionTimeout)"),
            None => first.abort(),
        }
        let impatient = call_with(&harness, Source::Direct { prefix_len: 0 }, Some(BRIEF));
        assert_eq!(outcome(impatient).await, "NotSent(FunctionTimeout)");
        let next = call(&harness);
        drop(peer);
        receive(&pod).await.write(OK).await;
        assert_eq!(outcome(next).await, "200");
    }
}

#[tokio::test]
async fn tenant_limits_reject_calls_and_are_reported_as_reached() {
    for limit in [Limit::CallsInFlight, Limit::QueuedCalls] {
        let harness = Harness::new(MAX_WAIT);
        match limit {
            Limit::CallsInFlight => harness.control_plane.limits.lock().calls_in_flight = Some(1),
            _ => harness.control_plane.limits.lock().queued_calls = Some(1),
        }
        let waiting = call(&harness);
        harness.reports(|report| report.waiting == 1).await;
        assert_eq!(outcome(call(&harness)).await, format!("Rejected(OverLimit({limit:?}))"));
        let mut reached = harness.control_plane.reached.subscribe();
        soon(reached.wait_for(|reached| *reached == Some(limit))).await.unwrap();
        assert_eq!(harness.invoker.usage("ns", limit), 1);
        waiting.abort();
        waiting.await.unwrap_err();
        assert_eq!((harness.invoker.usage("ns", limit), harness.report().waiting), (0, 0));
    }
}

#[tokio::test]
async fn a_full_queue_refuses_the_next_call_and_empties_when_callers_leave() {
    let harness = Harness::new(MAX_WAIT);
    let callers: Vec<_> = (0..1024).map(|_| call(&harness)).collect();
    harness.reports(|report| report.waiting == 1024).await;
    assert_eq!(outcome(call(&harness)).await, "Rejected(CapacityExceeded)");
    for caller in callers {
        caller.abort();
        caller.await.unwrap_err();
    }
    assert_eq!(
        (harness.report().waiting, harness.invoker.usage("ns", Limit::CallsInFlight)),
        (0, 0)
    );
}

#[tokio::test]
async fn queued_and_later_calls_fail_when_the_function_cannot_get_a_pod() {
    let changes: [(fn(&Harness), _); 4] = [
        (|harness| harness.grant(&[], Capacity::Failing), "NotSent(SpecializationFailed)"),
        (|harness| harness.grant(&[], Capacity::OverLimit), "Rejected(OverLimit(Pods))"),
        (|harness| harness.function.close(), "Rejected(NotFound)"),
        (|harness| harness.control_plane.limits.lock().suspended = true, "Rejected(Suspended)"),
    ];
    for (change, expected) in changes {
        let harness = Harness::new(MAX_WAIT);
        let waiting = call(&harness);
        harness.reports(|report| report.waiting == 1).await;
        change(&harness);
        let invoker = harness.invoker.clone();
        tokio::spawn(async move { invoker.run_ticks().await });
        assert_eq!([outcome(waiting).await, outcome(call(&harness)).await], [expected; 2]);
    }
}

#[tokio::test]
async fn a_served_pool_pod_is_used_without_a_grant_only_when_there_is_no_executor() {
    let (harness, (pod, address)) = (Harness::new(MAX_WAIT), listen().await);
    let served = served_pod(&harness, ExecutorType::Poolmgr, address);
    harness.control_plane.pods.lock().push(served.clone());
    harness.invoker.pod_changed(None, Some(&served));
    let call = call(&harness);
    harness.reports(|report| report.waiting == 1).await;
    harness.invoker.fall_back();
    receive(&pod).await.write(OK).await;
    assert_eq!(outcome(call).await, "200");
}

#[tokio::test]
async fn the_pods_of_a_deployment_need_no_slots_and_share_the_calls() {
    let (harness, pods) = (Harness::new(MAX_WAIT), [listen().await, listen().await]);
    for (_, address) in &pods {
        let served = served_pod(&harness, ExecutorType::Newdeploy, *address);
        harness.control_plane.pods.lock().push(served.clone());
        harness.invoker.pod_changed(None, Some(&served));
    }
    let calls = [(); 4].map(|()| call(&harness));
    let mut peers = Vec::new();
    for (pod, _) in pods.iter().chain(&pods) {
        peers.push(receive(pod).await);
    }
    for peer in &mut peers {
        peer.write(OK).await;
    }
    for call in calls {
        assert_eq!(outcome(call).await, "200");
    }
}
