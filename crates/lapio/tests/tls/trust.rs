//! Certificates that are named as trusted, as plain `openssl` makes them.

use crate::harness::Case;
use crate::peers::*;
use crate::support::*;
use lapio::tls::rustls::{ClientConfig, ProtocolVersion, ServerConfig, sign, version};
use lapio::tls::{self, Identity, Trust};
use rcgen::{BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, GeneralSubtree};
use rcgen::{IsCa, Issuer, KeyPair, NameConstraints, PublicKeyData, SigningKey};
use std::io;
use std::sync::Arc;

pub fn cases() -> Vec<Case> {
    vec![
        Case::task(each_form_is_trusted_when_it_or_its_authority_is_named),
        Case::task(each_form_is_refused_when_only_a_namesake_is_named),
        Case::task(certificate_that_is_no_authority_vouches_for_no_other),
        Case::task(dates_names_purposes_and_constraints_still_hold),
        Case::task(named_certificate_is_no_use_without_its_key),
        Case::task(no_altered_certificate_is_accepted),
        Case::task(thousands_of_named_clients_fit_in_a_handshake),
        Case::task(bundle_of_public_authorities_keeps_the_rules_of_the_web),
    ]
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    Version1,
    CommonNameOnly,
    /// `CA:TRUE`, and only a common name.
    Authority,
    /// `CA:FALSE`, and an alternative name.
    Modern,
}

use Form::*;
const FORMS: [Form; 4] = [Version1, CommonNameOnly, Authority, Modern];

struct Made {
    name: String,
    params: CertificateParams,
    key: KeyPair,
    certificate: Vec<u8>,
    /// The certificate, and those of its issuers.
    chain: String,
}

fn pem_of(certificate: &[u8]) -> String {
    pem::encode(&pem::Pem::new("CERTIFICATE", certificate))
}

fn make(form: Form, name: &str, issuer: Option<&Made>) -> Made {
    make_with(form, name, issuer, |_| ())
}

fn make_with(
    form: Form,
    name: &str,
    issuer: Option<&Made>,
    change: fn(&mut CertificateParams),
) -> Made {
    let names = Vec::from_iter((form == Modern).then(|| name.into()));
    let (mut params, key) = (
        CertificateParams::new(names).unwrap(),
        KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap(),
    );
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = match form {
        Authority => IsCa::Ca(BasicConstraints::Unconstrained),
        Modern => IsCa::ExplicitNoCa,
        _ => IsCa::NoCa,
    };
    change(&mut params);
    let (issuer_name, issuer_params, signer) =
        issuer.map_or((name, &params, &key), |it| (&it.name, &it.params, &it.key));
    let certificate = match form {
        Version1 => version_1(name, &key, params.not_after.year(), issuer_name, signer),
        _ => params
            .signed_by(&key, &Issuer::from_params(issuer_params, signer))
            .unwrap()
            .der()
            .to_vec(),
    };
    let chain = pem_of(&certificate) + issuer.map_or("", |it| &it.chain);
    Made { name: name.into(), params, key, certificate, chain }
}

pub fn der(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let content = parts.concat();
    let len = match content.len().to_be_bytes() {
        [.., 0, short @ ..128] => vec![short],
        [.., 0, low] => vec![0x81, low],
        [.., high, low] => vec![0x82, high, low],
    };
    [&[tag], &len[..], &content].concat()
}

pub fn version_1(
    name: &str,
    key: &KeyPair,
    last_year: i32,
    issuer: &str,
    signer: &KeyPair,
) -> Vec<u8> {
    let ecdsa = der(0x30, &[&der(6, &[&[0x2a, 0x86, 0x48, 0xce, 0x3d, 4, 3, 2]])]);
    let [name, issuer] = [name, issuer].map(|name| {
        let common_name = der(0x30, &[&der(6, &[&[0x55, 4, 3]]), &der(12, &[name.as_bytes()])]);
        der(0x30, &[&der(0x31, &[&common_name])])
    });
    let expires = der(24, &[format!("{last_year}0101000000Z").as_bytes()]);
    let validity = der(0x30, &[&der(23, &[b"750101000000Z"]), &expires]);
    let public_key = key.subject_public_key_info();
    let signed = der(0x30, &[&der(2, &[&[1]]), &ecdsa, &issuer, &validity, &name, &public_key]);
    der(0x30, &[&signed, &ecdsa, &der(3, &[&[0], &signer.sign(&signed).unwrap()])])
}

impl Made {
    fn identity(&self) -> Identity {
        Identity::from_pem(&self.chain, self.key.serialize_pem()).unwrap()
    }

    fn named(&self) -> Trust {
        Trust::from_pem(pem_of(&self.certificate)).unwrap()
    }
}

/// What a client that asks for `name` says of a server with this certificate, or "" if nothing.
async fn as_server(trust: &Trust, shown: &Made, name: &str) -> String {
    let server = tls::server_config([shown.identity()], None).unwrap();
    let configs = Configs { client: trust.client_config(None), server };
    complaint(configs.shake(name, pair().await.unwrap()).await.0)
}

async fn as_client(trust: &Trust, shown: Identity) -> String {
    let own = issue(&["localhost"]);
    let client = tls::client_config(trusting([&own]), Some(shown));
    let configs = Configs { client, server: trust.server_config([own]).unwrap() };
    complaint(configs.shake("localhost", pair().await.unwrap()).await.1)
}

fn complaint<T>(result: io::Result<T>) -> String {
    let text = result.err().map(|error| error.to_string()).unwrap_or_default();
    text.trim_start_matches("the peer's certificate ").into()
}

async fn in_both_roles(trust: &Trust, shown: &Made) -> [String; 2] {
    [as_server(trust, shown, &shown.name).await, as_client(trust, shown.identity()).await]
}

const UNKNOWN: &str = "is not from an authority that is trusted here";

async fn each_form_is_trusted_when_it_or_its_authority_is_named() -> io::Result<()> {
    for (form, name) in
        FORMS.into_iter().flat_map(|form| ["web1", "127.0.0.1"].map(|it| (form, it)))
    {
        let alone = make(form, name, None);
        assert_eq!(in_both_roles(&alone.named(), &alone).await, [""; 2], "{form:?}");
        for root in [Authority, Version1].map(|form| make(form, "root", None)) {
            let middle = make(Authority, "middle", Some(&root));
            for issued in [&root, &middle].map(|issuer| make(form, name, Some(issuer))) {
                assert_eq!(in_both_roles(&root.named(), &issued).await, [""; 2], "{form:?}");
                assert_eq!(in_both_roles(&issued.named(), &issued).await, [""; 2], "{form:?}");
            }
        }
    }
    let wildcard = make(Version1, "*.a.test", None);
    assert_eq!(as_server(&wildcard.named(), &wildcard, "www.a.test").await, "");
    Ok(())
}

async fn each_form_is_refused_when_only_a_namesake_is_named() -> io::Result<()> {
    for form in FORMS {
        let (named, other) = (make(form, "a.test", None).named(), make(form, "a.test", None));
        assert_eq!(in_both_roles(&named, &other).await, [UNKNOWN; 2], "{form:?}");
        let (named, other) = (make(Authority, "root", None).named(), make(Authority, "root", None));
        let issued = make(form, "a.test", Some(&other));
        assert_eq!(in_both_roles(&named, &issued).await, [UNKNOWN; 2], "{form:?}");
    }
    Ok(())
}

async fn certificate_that_is_no_authority_vouches_for_no_other() -> io::Result<()> {
    let root = make(Authority, "root", None);
    for form in [Version1, CommonNameOnly, Modern] {
        let peer = make(form, "a.test", Some(&root));
        for forged in FORMS.map(|form| make(form, "b.test", Some(&peer))) {
            for trust in [root.named(), peer.named()] {
                assert!(!in_both_roles(&trust, &forged).await.contains(&"".into()), "{form:?}");
            }
        }
    }
    let peer = make(Modern, "a.test", None);
    let forged = make(Modern, "b.test", Some(&peer));
    assert!(!in_both_roles(&peer.named(), &forged).await.contains(&"".into()));
    Ok(())
}

async fn dates_names_purposes_and_constraints_still_hold() -> io::Result<()> {
    let root = make_with(Authority, "root", None, |params| {
        let permitted_subtrees = vec![GeneralSubtree::DnsName("a.test".into())];
        params.name_constraints =
            Some(NameConstraints { permitted_subtrees, excluded_subtrees: vec![] });
    });
    for form in FORMS {
        let expired = make_with(form, "a.test", Some(&root), |params| {
            params.not_after = rcgen::date_time_ymd(2001, 1, 1);
        });
        let (good, outside) =
            (make(form, "a.test", Some(&root)), make(form, "b.test", Some(&root)));
        for (expired_one, good_one) in [(&root, &root), (&expired, &good)] {
            let said = in_both_roles(&expired_one.named(), &expired).await;
            assert_eq!(said, ["expired at 2001-01-01T00:00:00Z"; 2]);
            let said = as_server(&good_one.named(), &good, "www.a.test").await;
            assert_eq!(said, "is not for www.a.test, but for a.test");
        }
        let said = in_both_roles(&root.named(), &outside).await;
        assert_eq!(said, ["has a name that its authority may not vouch for"; 2]);
    }
    let early = make_with(Authority, "a.test", None, |params| {
        params.not_before = rcgen::date_time_ymd(4000, 1, 1);
    });
    assert!(
        as_server(&early.named(), &early, "a.test").await.starts_with("is not valid until 4000")
    );

    let sender = make_with(CommonNameOnly, "web1", Some(&root), |params| {
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    });
    let [as_a_server, as_a_client] = in_both_roles(&root.named(), &sender).await;
    assert!(as_a_server.starts_with("is not for this use") && as_a_client.is_empty());

    let both_names = make_with(Modern, "a.test", None, |params| {
        params.distinguished_name.push(DnType::CommonName, "b.test");
    });
    let said = as_server(&both_names.named(), &both_names, "b.test").await;
    assert_eq!(said, "is not for b.test, but for a.test");
    Ok(())
}

async fn named_certificate_is_no_use_without_its_key() -> io::Result<()> {
    let (named, other) = (make(Version1, "a.test", None), make(Version1, "a.test", None));
    for (signer, expected) in [(&named, ""), (&other, "has a false signature")] {
        let key = signer.identity().certified_key().key.clone();
        let shown = sign::CertifiedKey::new(vec![named.certificate.clone().into()], key);
        let shown = Arc::new(sign::SingleCertAndKey::from(shown));
        for version in [&version::TLS12, &version::TLS13] {
            let server = ServerConfig::builder_with_provider(tls::provider());
            let server = server.with_protocol_versions(&[version]).unwrap().with_no_client_auth();
            let server = server.with_cert_resolver(shown.clone());
            let configs = Configs { client: named.named().client_config(None), server };
            let client = configs.shake("a.test", pair().await?).await.0;
            let used: Option<ProtocolVersion> =
                client.as_ref().ok().map(|it| it.protocol_version());
            assert_eq!(used, expected.is_empty().then_some(version.version));
            assert!(complaint(client).starts_with(expected));
        }
        let own = issue(&["localhost"]);
        let mut client: ClientConfig = tls::client_config(trusting([&own]), None);
        client.client_auth_cert_resolver = shown;
        let configs = Configs { client, server: named.named().server_config([own])? };
        let said = complaint(configs.shake("localhost", pair().await?).await.1);
        assert!(said.starts_with(expected) && said.is_empty() == expected.is_empty(), "{said}");
    }
    Ok(())
}

async fn no_altered_certificate_is_accepted() -> io::Result<()> {
    let (root, mut random) = (make(Authority, "root", None), Random(1));
    for issued in [Version1, Authority].map(|form| make(form, "a.test", Some(&root))) {
        let key = issued.identity().certified_key().key.clone();
        // The first four bytes are the outermost tag and length, which no signature covers.
        for at in 4..issued.certificate.len() {
            let mut altered = issued.certificate.clone();
            altered[at] ^= 1 << random.below(8);
            let shown = sign::CertifiedKey::new(vec![altered.into()], key.clone());
            let mut server = tls::server_config([], None)?;
            server.cert_resolver = Arc::new(sign::SingleCertAndKey::from(shown));
            let configs = Configs { client: root.named().client_config(None), server };
            let error = configs.shake("a.test", pair().await?).await.0.unwrap_err();
            assert!(error.to_string().starts_with("the peer's certificate "), "{at}: {error}");
        }
    }
    Ok(())
}

async fn thousands_of_named_clients_fit_in_a_handshake() -> io::Result<()> {
    let all: Vec<_> = (0..2000).map(|n| make(Version1, &format!("{n:050}.test"), None)).collect();
    let trust = Trust::from_pem(String::from_iter(all.iter().map(|it| &*it.chain)))?;
    assert_eq!(as_client(&trust, all[1999].identity()).await, "");
    Ok(())
}

async fn bundle_of_public_authorities_keeps_the_rules_of_the_web() -> io::Result<()> {
    let root = make(Authority, "root", None);
    for (form, expected) in [
        (Version1, "or one in its chain is version 1, and is not trusted here"),
        (CommonNameOnly, "is not for a.test: it has no subjectAltName for a host"),
        (Authority, "is self-signed or an authority's, and is not named as trusted here"),
        (Modern, ""),
    ] {
        let server = tls::server_config([make(form, "a.test", Some(&root)).identity()], None)?;
        let configs =
            Configs { client: tls::client_config(trusting([&root.identity()]), None), server };
        assert_eq!(complaint(configs.shake("a.test", pair().await?).await.0), expected);
    }
    Ok(())
}
