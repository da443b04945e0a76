use std::{fs, path::Path};

use rcgen::{CertificateParams, KeyPair, date_time_ymd};
use rustls::{ClientConfig, RootCertStore, pki_types::CertificateDer};
use tokio_rustls::TlsConnector;

use super::*;

/// Writes a self-signed certificate, as Windows saves text.
fn issue(folder: &Path, name: &str, expiry_year: i32) -> CertificateDer<'static> {
    let (key, mut params) =
        (KeyPair::generate().unwrap(), CertificateParams::new([name.to_owned()]).unwrap());
    params.not_after = date_time_ymd(expiry_year, 1, 1);
    let certificate = params.self_signed(&key).unwrap();
    for (file, pem) in [("tls.crt", certificate.pem()), ("tls.key", key.serialize_pem())] {
        fs::write(folder.join(file), format!("\u{feff}{}\r\n", pem.replace('\n', "\r\n"))).unwrap();
    }
    certificate.der().clone()
}

/// Whether a client that trusts only this certificate completes a handshake.
async fn serves(
    certificates: &Arc<Certificates>,
    host: &'static str,
    trusted: &CertificateDer<'static>,
) -> bool {
    let mut roots = RootCertStore::empty();
    roots.add(trusted.clone()).unwrap();
    let config = ClientConfig::builder_with_provider(outbound::crypto())
        .with_safe_default_protocol_versions()
        .unwrap();
    let client =
        TlsConnector::from(Arc::new(config.with_root_certificates(roots).with_no_client_auth()));
    let ((near, far), acceptor) = (tokio::io::duplex(1 << 16), certificates.acceptor().unwrap());
    tokio::join!(client.connect(host.try_into().unwrap(), near), acceptor.accept(far)).0.is_ok()
}

fn load(folders: &[tempfile::TempDir]) -> Arc<Certificates> {
    Certificates::load(TlsSettings {
        tls_folders: folders.iter().map(|it| it.path().into()).collect(),
    })
    .unwrap()
}

#[tokio::test]
async fn an_exact_name_beats_a_wildcard_which_covers_one_label() {
    let folders = [(); 5].map(|()| tempfile::tempdir().unwrap());
    let default = issue(folders[0].path(), "127.0.0.1", 2999);
    let wildcard = issue(folders[2].path(), "*.fn.test", 2999);
    let exact = issue(folders[3].path(), "API.fn.test", 2999);
    issue(folders[4].path(), "expired.fn.test", 2001);
    let certificates = load(&folders);
    assert!(serves(&certificates, "api.FN.test", &exact).await);
    assert!(serves(&certificates, "shop.fn.test", &wildcard).await);
    assert!(serves(&certificates, "expired.fn.test", &wildcard).await);
    assert!(serves(&certificates, "127.0.0.1", &default).await);
    let hosts = ["a.fn.test", "fn.test", "a.b.fn.test", ""];
    assert_eq!(hosts.map(|it| certificates.cover(it)), [true, false, false, false]);
    assert!(!load(&folders[4..]).cover("expired.fn.test"));
}

#[tokio::test]
async fn a_renewal_applies_and_a_bad_one_keeps_the_last_good() {
    let (folders, other) = ([tempfile::tempdir().unwrap()], tempfile::tempdir().unwrap());
    let (folder, certificates) = (folders[0].path(), load(&folders));
    issue(other.path(), "a.test", 2999);
    let faults: [(&dyn Fn(), &str); 5] = [
        (&|| fs::write(folder.join("tls.crt"), "text").unwrap(), "has no certificate"),
        (&|| fs::write(folder.join("tls.key"), "").unwrap(), "has no unencrypted key"),
        (
            &|| drop(fs::copy(other.path().join("tls.key"), folder.join("tls.key"))),
            "is not the key",
        ),
        (&|| fs::remove_file(folder.join("tls.key")).unwrap(), "cannot read tls.key"),
        (&|| drop(issue(folder, "a.test", 2001)), "it is valid from"),
    ];
    for (fault, cause) in faults {
        let good = issue(folder, "a.test", 2999);
        certificates.reload();
        assert_eq!(certificates.0.load()[0].error, None);
        fault();
        certificates.reload();
        assert!(certificates.0.load()[0].error.as_ref().unwrap().contains(cause), "{cause}");
        assert!(serves(&certificates, "a.test", &good).await, "{cause}");
    }
}
