//! Admission reads Namespaces from a cache of its own, which may see a new label later than we do.
//! The chart's fence then refuses a new tenant's first writes, and that is no failure of the tenant.

use std::time::Duration;

use http::{Request, Response, StatusCode};
use kube::{Client, client::Body};

/// From the message of the policy in `admission-fence.yaml`.
const NOT_A_TENANT: &str = "is not a tenant of this install";
const PAUSES_MS: [u64; 5] = [50, 100, 200, 400, 800];

/// A client that repeats such a write for a moment. A refused write has changed nothing.
pub(crate) fn outlasting_lag(client: Client) -> Client {
    let namespace = client.default_namespace().to_owned();
    Client::new(tower::service_fn(move |request| send(client.clone(), request)), namespace)
}

async fn send(client: Client, request: Request<Body>) -> kube::Result<Response<Body>> {
    let (head, body) = request.into_parts();
    for pause in PAUSES_MS {
        let Some(copy) = body.try_clone() else { break };
        let response = client.send(Request::from_parts(head.clone(), copy)).await?;
        if response.status() != StatusCode::FORBIDDEN {
            return Ok(response);
        }
        let (refusal, cause) = response.into_parts();
        let cause = cause.collect_bytes().await?;
        if !String::from_utf8_lossy(&cause).contains(NOT_A_TENANT) {
            return Ok(Response::from_parts(refusal, cause.into()));
        }
        tokio::time::sleep(Duration::from_millis(pause)).await;
    }
    client.send(Request::from_parts(head, body)).await
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use parking_lot::Mutex;

    use super::*;

    /// Gives the last status and answer, and the bodies that arrived.
    async fn write(refusals: usize, cause: &'static str) -> (u16, String, Vec<Vec<u8>>) {
        let arrived = Arc::new(Mutex::new(Vec::new()));
        let log = arrived.clone();
        let server = tower::service_fn(move |request: Request<Body>| {
            let log = log.clone();
            async move {
                let body = request.into_body().collect_bytes().await.unwrap();
                log.lock().push(body.to_vec());
                let (status, text) =
                    if log.lock().len() > refusals { (201, "") } else { (403, cause) };
                Response::builder().status(status).body(Body::from(text.as_bytes().to_vec()))
            }
        });
        let request = Request::post("/").body(Body::from(b"object".to_vec())).unwrap();
        let client = outlasting_lag(Client::new(server, "home"));
        let (head, answer) = client.send(request).await.unwrap().into_parts();
        let answer = String::from_utf8(answer.collect_bytes().await.unwrap().to_vec()).unwrap();
        let arrived = arrived.lock().clone();
        (head.status.as_u16(), answer, arrived)
    }

    #[tokio::test]
    async fn only_the_fences_refusal_is_repeated_and_not_for_ever() {
        let sent = |count| vec![b"object".to_vec(); count];
        assert_eq!(write(2, NOT_A_TENANT).await, (201, String::new(), sent(3)));
        assert_eq!(write(9, NOT_A_TENANT).await, (403, NOT_A_TENANT.to_owned(), sent(6)));
        assert_eq!(write(9, "quota").await, (403, "quota".to_owned(), sent(1)));
    }
}
