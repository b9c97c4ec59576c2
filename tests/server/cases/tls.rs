//! TLS from certificate files.

use std::fs;
use std::net::TcpStream;
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::harness::*;
use crate::otlp::build::*;
use crate::otlp::*;

/// Writes `<name>.crt` and `<name>.key`.
fn issue(dir: &Path, name: &str) -> [String; 2] {
    let pair = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    [("crt", pair.cert.pem()), ("key", pair.signing_key.serialize_pem())].map(|(kind, pem)| {
        let file = dir.join(name).with_extension(kind);
        fs::write(&file, pem).unwrap();
        file.to_str().unwrap().to_owned()
    })
}

#[test]
fn both_ports_serve_tls_and_take_a_renewed_certificate() {
    let dir = tempfile::tempdir().unwrap();
    let ([cert, key], [renewed, renewed_key]) =
        (issue(dir.path(), "first"), issue(dir.path(), "next"));
    let server =
        Server::with_flags(Engine("sqlite"), &format!("--tls-cert {cert} --tls-key {key}"));
    let file = dir.path().join("logs.json");
    fs::write(&file, Request::of(&sample(Signal::Logs, 0)).to_json().to_string()).unwrap();
    assert!(server.run(&["import", file.to_str().unwrap(), "--tls-ca", &cert]).status.success());
    let untrusted = String::from_utf8(server.run(&["export", "logs"]).stderr).unwrap();
    assert!(untrusted.contains("--tls-ca"), "{untrusted}");
    assert_eq!(protocol_at(&server.grpc_url, &cert), b"h2");

    let exports =
        |trusted: &str| !server.run(&["export", "logs", "--tls-ca", trusted]).stdout.is_empty();
    let first = dir.path().join("kept.crt");
    fs::rename(&cert, &first).and_then(|()| fs::copy(&renewed, &cert)).unwrap();
    assert!(exports(first.to_str().unwrap()), "half a renewal changes nothing");
    fs::rename(renewed_key, key).unwrap();
    assert!(exports(&renewed));
}

/// What a gRPC client would agree on.
fn protocol_at(url: &str, cert: &str) -> Vec<u8> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(cert).unwrap()).unwrap();
    #[allow(deprecated, reason = "it takes ring's provider, as the server does")]
    let config = rustls::ClientConfig::builder().with_root_certificates(roots);
    let mut config = config.with_no_client_auth();
    config.alpn_protocols = vec![b"h2".into()];
    let name = "127.0.0.1".try_into().unwrap();
    let mut client = rustls::ClientConnection::new(Arc::new(config), name).unwrap();
    client
        .complete_io(&mut TcpStream::connect(url.strip_prefix("https://").unwrap()).unwrap())
        .unwrap();
    client.alpn_protocol().unwrap().into()
}

#[test]
fn wrong_certificate_files_are_named() {
    let dir = tempfile::tempdir().unwrap();
    let ([cert, key], [_, other_key]) = (issue(dir.path(), "one"), issue(dir.path(), "other"));
    let missing = format!("{cert}.missing");
    let cases = [
        (&missing, &key, "--tls-cert"),
        (&key, &key, "no certificate"),
        (&cert, &cert, "--tls-key"),
        (&cert, &other_key, "pair"),
    ];
    for (cert, key, advice) in cases {
        let error =
            refusal_to_start(&dir.path().join("data"), &["--tls-cert", cert, "--tls-key", key]);
        assert!(error.contains(advice), "{error}");
    }
}
