//! Calls of functions that share a route.

use super::*;

/// `new` has all the weight, and `old` stands by.
fn canary(old: &Harness, new: &Harness) -> (Callee, Arc<CallCounts>) {
    let counts = Arc::<CallCounts>::default();
    let functions = vec![(old.function.clone(), 0), (new.function.clone(), 100)];
    let canary = Some((new.function.clone(), counts.clone()));
    (Callee::Split(Arc::new(Split { alias: None, functions, canary })), counts)
}

/// Makes a call that `pod` answers. Returns the request's head and the outcome.
async fn answered(
    callee: &Callee,
    pod: &tokio::net::TcpListener,
    response: &str,
) -> (String, String) {
    let call = call_callee(callee.clone(), Source::Direct { prefix_len: 0 }, None);
    let mut peer = Peer::accept(pod).await;
    let head = peer.head().await;
    peer.write(response).await;
    (head, outcome(call).await)
}

async fn pod_of(harness: &Harness) -> tokio::net::TcpListener {
    let (pod, address) = listen().await;
    harness.grant(&[address], Capacity::Growing);
    pod
}

const CLOSING: &str = "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n";

#[tokio::test]
async fn a_call_whose_function_fails_to_load_goes_to_another_and_counts_as_failed() {
    let old = Harness::new(MAX_WAIT);
    let new = old.with_function("new", None);
    let ((callee, counts), pod) = (canary(&old, &new), pod_of(&old).await);
    new.grant(&[], Capacity::Failing);
    let (head, outcome) = answered(&callee, &pod, OK).await;
    assert!(head.contains("X-Fission-Function-Name: f\r\n"), "{head}");
    assert_eq!((&*outcome, counts.read()), ("200", (0, 1)));
}

#[tokio::test]
async fn a_function_that_cannot_load_is_skipped_until_it_has_a_pod() {
    let old = Harness::new(MAX_WAIT);
    let new = old.with_function("new", Some("LoadFailed"));
    let ((callee, counts), old_pod) = (canary(&old, &new), pod_of(&old).await);
    assert_eq!(answered(&callee, &old_pod, CLOSING).await.1, "200");
    new.reports(|report| report.waiting == 1).await;
    let new_pod = pod_of(&new).await;
    assert_eq!(answered(&callee, &new_pod, CLOSING).await.1, "200");
    assert_eq!(answered(&callee, &new_pod, &CLOSING.replace("200 OK", "400 No")).await.1, "400");
    assert_eq!(counts.read(), (1, 2));
}

#[tokio::test]
async fn a_call_fails_if_no_function_loads_and_a_rejection_is_not_counted() {
    let old = Harness::new(MAX_WAIT);
    let new = old.with_function("new", None);
    let (callee, counts) = canary(&old, &new);
    let call = || outcome(call_callee(callee.clone(), Source::Direct { prefix_len: 0 }, None));
    [&old, &new].iter().for_each(|it| it.grant(&[], Capacity::Failing));
    assert_eq!(call().await, "NotSent(SpecializationFailed)");
    old.control_plane.limits.lock().suspended = true;
    assert_eq!((&*call().await, counts.read()), ("Rejected(Suspended)", (0, 1)));
}

#[tokio::test]
async fn a_call_that_waits_for_a_function_goes_to_another_when_that_is_deleted() {
    let old = Harness::new(MAX_WAIT);
    let new = old.with_function("new", None);
    let ((callee, _), pod) = (canary(&old, &new), pod_of(&old).await);
    let deletion = async {
        new.reports(|report| report.waiting == 1).await;
        new.function.close();
    };
    assert_eq!(tokio::join!(answered(&callee, &pod, OK), deletion).0.1, "200");
}
