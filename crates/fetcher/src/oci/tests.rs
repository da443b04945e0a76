//! Layers that no ordinary tool makes, and registries that misbehave.

use std::collections::BTreeMap;

use bytes::Bytes;
use http::Request;
use serde_json::json;
use tar::EntryType::{self, Directory, Link, Regular, Symlink};
use tempfile::TempDir;

use super::*;
use crate::testing::{Answer, Server, answer, mode};

/// A name, a type, and the content or the target.
type Entry<'a> = (&'a str, EntryType, &'a str);

fn tar_of(entries: &[Entry]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (name, type_, text) in entries {
        let (mut header, content) =
            (tar::Header::new_gnu(), if *type_ == Regular { *text } else { "" });
        // The library's own setters refuse the names that these tests need.
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        if *type_ != Regular {
            header.set_link_name_literal(text).unwrap();
        }
        header.set_entry_type(*type_);
        header.set_mode(if name.ends_with(".sh") { 0o700 } else { 0o400 });
        header.set_size(content.len() as u64);
        header.set_cksum();
        builder.append(&header, content.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap()
}

fn digest_of(bytes: &[u8]) -> String {
    format!("sha256:{}", fetcher_api::hex(digest(&SHA256, bytes)))
}

/// The code is in `out`.
fn flattened(layers: &[&[Entry]], sub_path: &str) -> Result<TempDir, String> {
    let folder = TempDir::new().unwrap();
    let layer = |(index, entries): (usize, &&[Entry])| {
        let (file, tar) = (folder.path().join(index.to_string()), tar_of(entries));
        fs::write(&file, &tar).unwrap();
        Layer::new(file, digest_of(&tar), "tar").unwrap()
    };
    let (layers, limits) = (
        Vec::from_iter(layers.iter().enumerate().map(layer)),
        Limits { entries: 20, bytes: 64 << 10 },
    );
    let result = layers::flatten(&layers, sub_path.as_ref(), &folder.path().join("out"), limits);
    result.map(|()| folder).map_err(|failure| failure.message)
}

#[test]
fn later_layers_replace_and_delete_what_is_below_them() {
    let lower: &[Entry] = &[
        ("./app/gone", Regular, "old"),
        ("app/emptied/old", Regular, "old"),
        ("app/emptied/link", Symlink, "old"),
        ("app/was-folder/old", Regular, "old"),
        ("app/was-link", Symlink, "gone"),
        ("/app/run.sh", Regular, "kept"),
        ("etc/outside", Symlink, "/etc/passwd"),
    ];
    let upper: &[Entry] = &[
        ("app/", Directory, ""),
        ("app/emptied/new", Regular, "new"),
        ("app/emptied/.wh..wh..opq", Regular, ""),
        ("app/.wh.gone", Regular, ""),
        ("app/emptied/.wh...", Regular, ""),
        ("app/was-folder", Regular, "new"),
        ("app/was-link", Regular, "new"),
        ("app/copy", Link, "app/run.sh"),
        ("app/link", Symlink, "emptied/new"),
    ];
    let folder = flattened(&[lower, upper], "app/").unwrap();
    let path = |name: &str| folder.path().join("out").join(name);
    let names = ["copy", "run.sh", "link", "was-folder", "was-link"];
    assert_eq!(
        names.map(|name| fs::read_to_string(path(name)).unwrap()),
        ["kept", "kept", "new", "new", "new"]
    );
    assert_eq!(["", "emptied"].map(|name| fs::read_dir(path(name)).unwrap().count()), [6, 1]);
    assert_eq!([mode(path("copy")), mode(path("was-link"))], [0o777, 0o666]);

    let replaced =
        flattened(&[lower, &[(".wh.app", Regular, ""), ("app/only", Regular, "")]], "app").unwrap();
    assert_eq!(fs::read_dir(replaced.path().join("out")).unwrap().count(), 1);
}

#[test]
fn no_layer_reaches_outside_the_folder_or_beyond_the_limits() {
    let (large, deep) = ("x".repeat(64 << 10), "app/".to_owned() + &"a/".repeat(21));
    let cases: [(&[Entry], &str); 8] = [
        (&[("app/../../x", Regular, "")], "escapes"),
        (&[("app/link", Symlink, "../etc")], "may escape"),
        (&[("app/link", Symlink, "/etc")], "may escape"),
        (&[("app/hard", Link, "etc/passwd")], "hard link"),
        (&[("app/link", Symlink, "."), ("app/link/x", Regular, "")], "exists"),
        (&[("elsewhere", Regular, &large), ("app/x", Regular, "")], "more than the limit"),
        (&[(&deep, Directory, "")], "20 files and folders"),
        (&[("application/x", Regular, "")], "no files in the folder /app"),
    ];
    for (entries, cause) in cases {
        let refusal = flattened(&[entries], "app").err().unwrap_or_default();
        assert!(refusal.contains(cause), "{cause}: {refusal}");
    }
}

#[test]
fn a_huge_name_is_refused_before_it_is_held_in_memory() {
    let (folder, mut builder) = (TempDir::new().unwrap(), tar::Builder::new(Vec::new()));
    let mut header = tar::Header::new_gnu();
    header.set_size(0);
    builder.append_data(&mut header, "a".repeat(1 << 20), &[][..]).unwrap();
    let (file, tar) = (folder.path().join("layer"), builder.into_inner().unwrap());
    fs::write(&file, &tar).unwrap();
    let layers = [Layer::new(file, digest_of(&tar), "tar").unwrap()];
    let failure =
        layers::flatten(&layers, "".as_ref(), &folder.path().join("out"), Limits::DEFAULT)
            .unwrap_err();
    assert!(failure.message.contains("header is too large"), "{failure}");
}

/// Wants a token for the login `Basic right`, and sends the blob's reader to another server.
fn registry(
    manifests: BTreeMap<String, String>,
    blobs: &Server,
) -> impl Fn(&Request<Bytes>) -> Answer + use<> {
    let blobs = format!("http://{}/blob", blobs.address);
    move |request| {
        let header = |name| {
            request.headers().get(name).map_or("", |it: &http::HeaderValue| it.to_str().unwrap())
        };
        let with = |status, name, value: String| {
            let mut response = answer(status, "");
            response.headers_mut().insert(name, value.parse().unwrap());
            response
        };
        let last = request.uri().path().rsplit('/').next().unwrap();
        match (last, header("authorization"), request.uri().query()) {
            ("token", "Basic right", Some("service=a%2Cb&scope=repository:team/code:pull")) => {
                answer(200, r#"{"access_token": "t"}"#)
            }
            ("token", ..) => answer(401, ""),
            (_, "Bearer t", _) if request.uri().path().contains("/blobs/") => {
                with(307, "location", blobs.clone())
            }
            (_, "Bearer t", _) => {
                manifests.get(last).map_or(answer(404, ""), |it| answer(200, it.clone()))
            }
            _ => with(
                401,
                "www-authenticate",
                format!(r#"Bearer service="a,b",realm="http://{}/token""#, header("host")),
            ),
        }
    }
}

#[tokio::test]
async fn a_pull_logs_in_with_a_token_and_trusts_no_byte_that_it_has_not_checked() {
    let tar = tar_of(&[("main", Regular, "code")]);
    let manifest = |layer: &[u8], type_: &str| {
        json!({"layers": [{"mediaType": type_, "digest": digest_of(layer)}]}).to_string()
    };
    let (good, other) = (manifest(&tar, "tar"), digest_of(b"other"));
    let foreign = json!({"manifests": [{"digest": other, "platform": {"os": "windows", "architecture": "amd64"}}]});
    let manifests = [
        ("good", good.clone()),
        (&*other, good),
        ("swapped", manifest(b"other", "tar")),
        ("zstd", manifest(&tar, "tar+zstd")),
        ("foreign", foreign.to_string()),
        ("climbing", json!({"layers": [{"digest": "../../x"}]}).to_string()),
    ];
    let blobs = Server::http(move |_| answer(200, tar.clone())).await;
    let server =
        Server::http(registry(manifests.map(|(tag, json)| (tag.to_owned(), json)).into(), &blobs))
            .await;
    let pull = async |version: &str, logins: &[&'static str]| {
        let (folder, image) =
            (TempDir::new().unwrap(), format!("{}/team/code{version}", server.address));
        let reference = OciArchive { image, ..Default::default() }.reference("").unwrap();
        let logins = Logins {
            basic: logins.iter().map(|it| it.parse().unwrap()).collect(),
            unused: Vec::new(),
        };
        let image =
            download(&reference, logins, "", &Trust::NoRoots, "", &folder.path().join("layers"))
                .await;
        let installed = image.and_then(|image| image.install(&folder.path().join("code")));
        assert_eq!(folder.path().join("code").exists(), installed.is_ok());
        installed.map(|()| fs::read_to_string(folder.path().join("code/main")).unwrap())
    };

    assert_eq!(pull(":good", &["Basic wrong", "Basic right"]).await.unwrap(), "code");
    assert!(
        blobs.requests().iter().all(|request| !request.headers().contains_key("authorization"))
    );
    assert!(
        pull(":good", &["Basic wrong"]).await.unwrap_err().message.contains("refused the login")
    );
    for (version, reason, cause) in [
        (&*format!("@{other}"), Reason::ChecksumMismatch, "manifest's digest"),
        (":swapped", Reason::ChecksumMismatch, "checksum"),
        (":zstd", Reason::InvalidArchive, "tar+zstd"),
        (":foreign", Reason::InvalidArchive, "only for: windows/amd64"),
        (":climbing", Reason::InvalidArchive, "not SHA-256"),
        (":absent", Reason::DownloadFailed, "does not have it"),
    ] {
        let failure = pull(version, &["Basic right"]).await.unwrap_err();
        assert!(failure.reason == reason && failure.message.contains(cause), "{failure}");
    }
}
