//! End-to-end loads, with a mock API server and a mock runtime.

use std::fs;
use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use fetcher_api::{ConfigId, FunctionId, InlineArchive, PackageId, Signer, Verifier};
use fission_api::{PackageSpec, Spec};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpSocket;

use super::*;
use crate::testing::{Answer, Entry, Server, answer, loopback, mode, signer, zip_of};

mod lifetime;

const POD_UID: &str = "pod-uid";
const HELLO_SHA256: &str = "2CF24DBA5FB0A30E26E83B2AC5B9E29E1B161E5C1FA7425E73043362938B9824";

struct Pod {
    root: TempDir,
    api: Server,
    runtime: Server,
    /// Where the next fetcher looks for the runtime.
    runtime_address: SocketAddr,
    load: Load,
}

fn literal(content: impl AsRef<[u8]>) -> Value {
    json!({"type": "literal", "literal": STANDARD.encode(content), "checksum": {}})
}

fn config(name: &str, version: &str) -> ConfigId {
    ConfigId { name: name.into(), resource_version: version.into(), mount_path: String::new() }
}

fn api_answer(request: &Request<Bytes>, package: &Value) -> Answer {
    assert_eq!(request.headers()["authorization"], "Bearer token");
    let mut object = match request.uri().path() {
        "/apis/fission.io/v1/namespaces/team/packages/code" => package.clone(),
        "/api/v1/namespaces/team/secrets/db" => json!({"data": {"password": "aGk=", "none": null}}),
        "/api/v1/namespaces/team/configmaps/app" => {
            json!({"data": {"mode": "fast"}, "binaryData": {"blob": "/wA="}})
        }
        "/api/v1/namespaces/team/secrets/denied" => return answer(403, r#"{"message":"no role"}"#),
        _ => return answer(404, "{}"),
    };
    object["metadata"]["resourceVersion"] = "5".into();
    answer(200, object.to_string())
}

impl Pod {
    async fn with(deployment: Value) -> Self {
        let root = TempDir::new().unwrap();
        for volume in ["userfunc", "secrets", "configs"] {
            fs::create_dir(root.path().join(volume)).unwrap();
        }
        fs::write(root.path().join("token"), "token\n").unwrap();
        let spec = json!({"deployment": deployment});
        let digest = PackageSpec::parse(spec.clone()).unwrap().deployment.digest();
        let package = json!({"metadata": {"uid": "p1"}, "spec": spec});
        let ca_file = root.path().join("ca.crt");
        let api = Server::https(&ca_file, move |request| api_answer(request, &package)).await;
        let runtime = Server::http(|_| answer(202, "")).await;
        let load = Load {
            function: FunctionId {
                name: "hello".into(),
                namespace: "team".into(),
                uid: "f1".into(),
                resource_version: "7".into(),
            },
            entry_point: "main.main".into(),
            environment_version: 3,
            keep_archive: false,
            shared: false,
            package: PackageId { name: "code".into(), uid: "p1".into(), digest },
            archive: None,
            secrets: vec![],
            config_maps: vec![],
            time_limit: Duration::from_secs(20),
        };
        Self { root, api, runtime_address: runtime.address, runtime, load }
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.root.path().join(relative)
    }

    fn read(&self, relative: &str) -> Vec<u8> {
        fs::read(self.path(relative)).unwrap()
    }

    async fn start_fetcher(&self) -> SocketAddr {
        let settings = Settings {
            verifier: Verifier::new(&signer().public_key()).unwrap(),
            pod_uid: POD_UID.into(),
            listen: None,
            access: crate::settings::Access {
                api_server: self.api.address.to_string().parse().unwrap(),
                account_dir: self.path(""),
                storage: None,
            },
            tenant_api: None,
            insecure_registries: String::new(),
            runtime: self.runtime_address,
            sockets_dir: self.path(""),
            code_dir: self.path("userfunc"),
            secrets_dir: self.path("secrets"),
            configs_dir: self.path("configs"),
        };
        let listener = loopback().await;
        let address = listener.local_addr().unwrap();
        tokio::spawn(serve(listener, settings));
        address
    }

    async fn send_load(&self, fetcher: SocketAddr) -> Result<(), Failure> {
        send(fetcher, &self.load).await
    }

    async fn load(&self) -> Result<(), Failure> {
        self.send_load(self.start_fetcher().await).await
    }

    async fn assert_fails(&self, reason: Reason, text: &str) {
        let failure = self.load().await.unwrap_err();
        assert!(failure.reason == reason && failure.message.contains(text), "{failure}");
        assert!(self.runtime.requests().is_empty());
    }
}

async fn send(fetcher: SocketAddr, load: &Load) -> Result<(), Failure> {
    let body = serde_json::to_vec(load).unwrap();
    let signature = signer().sign(POD_UID, &body, SystemTime::now());
    match post(fetcher, &signature, body).await {
        (StatusCode::OK, _) => Ok(()),
        (_, body) => Err(serde_json::from_slice(&body).unwrap()),
    }
}

async fn post(fetcher: SocketAddr, signature: &str, body: Vec<u8>) -> (StatusCode, Bytes) {
    let mut request = Request::post(format!("http://{fetcher}{}", fetcher_api::ROUTE));
    if !signature.is_empty() {
        request = request.header(fetcher_api::SIGNATURE_HEADER, signature);
    }
    let client = Client::builder(TokioExecutor::new()).build_http::<Full<Bytes>>();
    let response = client.request(request.body(body.into()).unwrap()).await.unwrap();
    (response.status(), response.collect().await.unwrap().to_bytes())
}

#[tokio::test]
async fn an_archive_that_comes_with_the_load_needs_no_api_server() {
    let files = Server::http(|_| answer(200, "code")).await;
    let url = format!("http://{}/", files.address);
    let wrong_sum = "0".repeat(64);
    for (archive, expected) in [
        (InlineArchive::literal(b"code"), Ok(())),
        (InlineArchive::url(&url, ""), Ok(())),
        (InlineArchive::url(&url, &wrong_sum), Err(Reason::ChecksumMismatch)),
    ] {
        let mut pod = Pod::with(literal("other")).await;
        pod.load.archive = archive.map(Arc::new);
        assert_eq!(pod.load().await.map_err(|failure| failure.reason), expected);
        assert!(expected.is_err() || pod.read("userfunc/deployarchive") == b"code");
        assert!(pod.api.requests().is_empty());
    }
}

#[tokio::test]
async fn a_zip_secrets_and_config_maps_are_delivered_and_loaded() {
    let mut pod = Pod::with(literal(zip_of(&[("main.py", Entry::File("code"))]))).await;
    pod.load.secrets = vec![config("db", "5"); 2];
    pod.load.config_maps = vec![config("app", "5")];
    assert_eq!(pod.load().await, Ok(()));

    assert_eq!(pod.read("userfunc/deployarchive/main.py"), b"code");
    assert_eq!(pod.read("secrets/team/db/password"), b"hi");
    assert_eq!(pod.read("secrets/team/db/none"), b"");
    assert_eq!(pod.read("configs/team/app/mode"), b"fast");
    assert_eq!(pod.read("configs/team/app/blob"), [255, 0]);
    for path in ["secrets/team", "secrets/team/db", "secrets/team/db/password"] {
        assert_eq!(mode(pod.path(path)), 0o755);
    }
    let [request] = &pod.runtime.requests()[..] else { panic!("expected one request") };
    assert_eq!(request.uri(), "/v2/specialize");
    let expected = json!({
        "filepath": pod.path("userfunc/deployarchive"),
        "functionName": "main.main",
        "url": "",
        "FunctionMetadata": {"name": "hello", "namespace": "team", "uid": "f1", "resourceVersion": "7"},
        "envVersion": 3,
    });
    assert_eq!(serde_json::from_slice::<Value>(request.body()).unwrap(), expected);
}

#[tokio::test]
async fn version_1_gets_a_downloaded_file_and_the_store_gets_no_token() {
    let store = Server::http(|_| answer(200, "hello")).await;
    let url = format!("http://{}/hello.py", store.address);
    let mut pod =
        Pod::with(json!({"url": url, "checksum": {"type": "sha256", "sum": HELLO_SHA256}})).await;
    pod.load.environment_version = 1;
    assert_eq!(pod.load().await, Ok(()));
    assert_eq!(pod.read("userfunc/user"), b"hello");
    assert_eq!(mode(pod.path("userfunc/user")), 0o666);
    assert_eq!(pod.runtime.requests()[0].uri(), "/specialize");
    assert!(!store.requests()[0].headers().contains_key("authorization"));
}

#[tokio::test]
async fn keep_archive_leaves_a_zip_packed() {
    let zip = zip_of(&[("Main.class", Entry::File("code"))]);
    let mut pod = Pod::with(literal(&zip)).await;
    pod.load.keep_archive = true;
    assert_eq!(pod.load().await, Ok(()));
    assert_eq!(pod.read("userfunc/deployarchive"), zip);
}

#[tokio::test]
async fn a_load_that_is_not_signed_for_this_pod_does_nothing() {
    let pod = Pod::with(literal("hello")).await;
    let fetcher = pod.start_fetcher().await;
    let (body, now) = (serde_json::to_vec(&pod.load).unwrap(), SystemTime::now());
    for signature in [
        String::new(),
        "junk".into(),
        signer().sign("other-pod", &body, now),
        signer().sign(POD_UID, b"other body", now),
        signer().sign(POD_UID, &body, now - Duration::from_secs(3600)),
        Signer::from_seed(&[8; 32]).unwrap().sign(POD_UID, &body, now),
    ] {
        assert_eq!(post(fetcher, &signature, body.clone()).await.0, 401, "{signature}");
    }
    let huge = vec![b' '; MAX_BODY_BYTES + 1];
    assert_eq!(post(fetcher, &signer().sign(POD_UID, &huge, now), huge).await.0, 401);
    assert!(pod.api.requests().is_empty());
    assert_eq!(pod.send_load(fetcher).await, Ok(()));
}

#[tokio::test]
async fn a_pod_takes_one_load_even_across_a_restart() {
    let pod = Pod::with(literal("hello")).await;
    let fetcher = pod.start_fetcher().await;
    let (first, second) = tokio::join!(pod.send_load(fetcher), pod.send_load(fetcher));
    assert_eq!(first.and(second).unwrap_err().reason, Reason::AlreadyLoaded);
    assert_eq!(pod.load().await.unwrap_err().reason, Reason::AlreadyLoaded);
    assert_eq!(pod.runtime.requests().len(), 1);
}

#[tokio::test]
async fn a_bad_archive_names_its_cause_and_delivers_no_code() {
    let wrong_sum = json!({"literal": "aGk=", "checksum": {"type": "sha256", "sum": HELLO_SHA256}});
    let escaping = zip_of(&[("ok", Entry::File("")), ("../out", Entry::File(""))]);
    for (deployment, reason, text) in [
        (wrong_sum, Reason::ChecksumMismatch, HELLO_SHA256),
        (literal(escaping), Reason::InvalidArchive, "../out"),
        (json!({"oci": {"image": "127.0.0.1:1/code"}}), Reason::DownloadFailed, "127.0.0.1:1"),
        (json!({"url": "archive://code"}), Reason::DownloadFailed, "http or https"),
        (json!({}), Reason::InvalidArchive, "no such archive"),
    ] {
        let pod = Pod::with(deployment).await;
        pod.assert_fails(reason, text).await;
        assert!(!pod.path("userfunc/deployarchive").exists());
    }
}

#[tokio::test]
async fn a_missing_changed_or_denied_object_is_named() {
    type Edit = fn(&mut Load);
    let cases: [(Edit, _, _); 10] = [
        (|load| load.secrets.push(config("db", "4")), Reason::ConfigChanged, "Secret db"),
        (|load| load.config_maps.push(config("app", "6")), Reason::ConfigChanged, "ConfigMap app"),
        (|load| load.function.uid = "../f1".into(), Reason::InvalidRequest, "../f1"),
        (|load| load.package.name = "gone".into(), Reason::PackageNotFound, "team/gone"),
        (|load| load.package.uid = "p0".into(), Reason::PackageChanged, "replaced"),
        (|load| load.package.digest = "0".into(), Reason::PackageChanged, "another"),
        (|load| load.secrets.push(config("gone", "5")), Reason::SecretNotFound, "team/gone"),
        (|load| load.config_maps.push(config("gone", "5")), Reason::ConfigMapNotFound, "team/gone"),
        (|load| load.secrets.push(config("denied", "5")), Reason::Forbidden, "no role"),
        (|load| load.secrets.push(config("../db", "5")), Reason::InvalidRequest, "../db"),
    ];
    for (edit, reason, text) in cases {
        let mut pod = Pod::with(literal("hello")).await;
        edit(&mut pod.load);
        pod.assert_fails(reason, text).await;
    }
}

#[tokio::test]
async fn the_runtimes_refusal_is_quoted_briefly_and_not_retried() {
    let mut pod = Pod::with(literal("hello")).await;
    pod.runtime = Server::http(|_| answer(500, "SyntaxError\n".repeat(9999))).await;
    pod.runtime_address = pod.runtime.address;
    let Failure { reason, message } = pod.load().await.unwrap_err();
    assert_eq!(reason, Reason::LoadFailed);
    assert!(message.contains("Error: SyntaxError SyntaxError") && message.len() < 600, "{message}");
    assert_eq!(pod.runtime.requests().len(), 1);
}

/// A port that refuses connections, and that nobody else can take.
fn reserve_port(pod: &mut Pod) -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    pod.runtime_address = socket.local_addr().unwrap();
    socket
}

#[tokio::test]
async fn a_runtime_that_listens_late_is_waited_for() {
    let mut pod = Pod::with(literal("hello")).await;
    let socket = reserve_port(&mut pod);
    let listen_late = async {
        while !pod.path("userfunc/deployarchive").exists() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Server::start(socket.listen(1).unwrap(), None, |_| answer(200, ""))
    };
    let (outcome, runtime) = tokio::join!(pod.load(), timeout(pod.load.time_limit, listen_late));
    assert_eq!((outcome, runtime.unwrap().requests().len()), (Ok(()), 1));
}

#[tokio::test]
async fn a_runtime_that_never_listens_times_out() {
    let mut pod = Pod::with(literal("hello")).await;
    let _socket = reserve_port(&mut pod);
    pod.load.time_limit = Duration::from_millis(300);
    pod.assert_fails(Reason::TimedOut, "within 300ms").await;
}
