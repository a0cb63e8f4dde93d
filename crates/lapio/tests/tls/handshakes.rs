//! What a handshake settles, and how it fails.

use crate::harness::Case;
use crate::peers::*;
use crate::support::*;
use lapio::tls::rustls::{AlertDescription, CertificateError, Error};
use lapio::tls::{self, TlsStream};
use std::io::{self, ErrorKind};
use std::sync::Arc;

pub fn cases() -> Vec<Case> {
    vec![
        Case::task(both_sides_know_what_was_agreed),
        Case::task(certificate_is_chosen_by_name_then_wildcard_then_order),
        Case::task(session_resumes_on_another_loop_but_not_with_another_configuration),
        Case::task(untrusted_server_is_refused_and_told_why),
        Case::task(client_certificate_is_required_and_can_be_read),
        Case::task(hello_may_be_peeked_at_and_come_in_small_records),
        Case::task(peer_that_does_not_speak_tls_fails_at_once),
        Case::task(end_during_the_handshake_is_not_a_tls_error),
        Case::task(name_with_a_port_is_refused),
    ]
}

async fn both_sides_know_what_was_agreed() -> io::Result<()> {
    let mut configs = Configs::new();
    configs.client.alpn_protocols = vec![b"spdy".into(), b"h2".into()];
    configs.server.alpn_protocols = vec![b"h2".into()];
    let (client, server) = configs.shake("LocalHost", pair().await?).await;
    let (client, server) = (client?, server?);
    for side in [&client, &server] {
        assert_eq!(side.alpn_protocol(), Some(&b"h2"[..]));
        assert_eq!(side.server_name(), Some("localhost"));
    }
    assert_eq!(tls::names_in(&client.peer_certificates()[0]), ["localhost"]);
    assert!(server.peer_certificates().is_empty());
    assert_eq!(client.peer_addr()?, server.local_addr()?);
    Ok(())
}

async fn certificate_is_chosen_by_name_then_wildcard_then_order() -> io::Result<()> {
    let identities =
        [issue(&["127.0.0.1"]), issue(&["*.a.test"]), issue(&["b.test", "www.a.test"])];
    let client = tls::client_config(trusting(&identities), None);
    let configs = Configs { client, server: tls::server_config(identities.clone(), None)? };
    for (name, chosen) in [("www.a.test", 2), ("x.a.test", 1), ("B.test", 2), ("127.0.0.1", 0)] {
        let client = configs.shake(name, pair().await?).await.0?;
        assert_eq!(client.peer_certificates(), identities[chosen].certified_key().cert, "{name}");
    }
    Ok(())
}

async fn session_resumes_on_another_loop_but_not_with_another_configuration() -> io::Result<()> {
    let identity = issue(&["localhost"]);
    let client = tls::client_config(trusting([&identity]), None);
    let first = Configs { client, server: tls::server_config([identity.clone()], None)? };
    let reloaded = Configs { server: tls::server_config([identity], None)?, ..first.clone() };
    let resumes = |configs: &Configs| {
        let configs = configs.clone();
        let visit = async move {
            let (client, server) = configs.pair().await?;
            assert_eq!(server.server_name(), Some("localhost"));
            assert_eq!(client.is_resumed(), server.is_resumed());
            drop(server);
            recv_to_end(&client).await.map(|_| client.is_resumed())
        };
        lapio::run(visit).unwrap()
    };
    for (configs, expected) in [(&first, false), (&first, true), (&reloaded, false)] {
        let resumed = std::thread::scope(|scope| scope.spawn(|| resumes(configs)).join());
        assert_eq!(resumed.unwrap(), expected);
    }
    Ok(())
}

async fn untrusted_server_is_refused_and_told_why() -> io::Result<()> {
    let (client, server) = Configs::new().shake("elsewhere.test", pair().await?).await;
    assert!(matches!(
        tls::error_of(&client.unwrap_err()),
        Some(Error::InvalidCertificate(CertificateError::NotValidForNameContext { .. }))
    ));
    let alert = Error::AlertReceived(AlertDescription::BadCertificate);
    assert_eq!(tls::error_of(&server.unwrap_err()), Some(&alert));
    Ok(())
}

async fn client_certificate_is_required_and_can_be_read() -> io::Result<()> {
    let (own, sender) = (issue(&["localhost"]), issue(&["sender.test"]));
    let server = tls::server_config([own.clone()], Some(trusting([&sender])))?;
    let mut configs = Configs { client: tls::client_config(trusting([&own]), None), server };
    let (client, server) = configs.shake("localhost", pair().await?).await;
    assert_eq!(tls::error_of(&server.unwrap_err()), Some(&Error::NoCertificatesPresented));
    let alert = Error::AlertReceived(AlertDescription::CertificateRequired);
    assert_eq!(tls::error_of(&client?.recv().await.unwrap_err()), Some(&alert));

    configs.client = tls::client_config(trusting([&own]), Some(sender));
    assert_eq!(tls::names_in(&configs.pair().await?.1.peer_certificates()[0]), ["sender.test"]);
    Ok(())
}

async fn hello_may_be_peeked_at_and_come_in_small_records() -> io::Result<()> {
    let (Configs { mut client, mut server }, (near, far)) = (Configs::new(), pair().await?);
    (client.max_fragment_size, server.max_fragment_size) = (Some(32), Some(32));
    let client = lapio::spawn(async {
        let client = TlsStream::connect(near, "localhost", Arc::new(client)).await?;
        client.send(pattern(1, 1000)).await?;
        recv_to_end(&client).await
    });
    let first = far.recv_exact(1).await?;
    assert_eq!(first, [0x16]);
    far.unread(first);
    let server = TlsStream::accept(far, Arc::new(server)).await?;
    assert_eq!(server.server_name(), Some("localhost"));
    server.send(server.recv_exact(1000).await?).await?;
    drop(server);
    assert_bytes(&client.await.unwrap()?, &pattern(1, 1000));
    Ok(())
}

async fn peer_that_does_not_speak_tls_fails_at_once() -> io::Result<()> {
    let config = Arc::new(Configs::new().server);
    let bad_hello = [0x16, 3, 1, 0, 4, 1, 0, 0, 0];
    for opening in [&b"GET /"[..], &[0x16, 3, 1, 0xff, 0xff], &[0x16, 9, 9, 0, 9], &bad_hello] {
        let (near, far) = pair().await?;
        near.send(opening.to_vec()).await?;
        let error = TlsStream::accept(far, config.clone()).await.unwrap_err();
        assert!(tls::error_of(&error).is_some(), "{opening:?}: {error}");
        let answer = recv_to_end(&near).await?;
        assert!(matches!(answer[..], [21, 3, _, 0, 2, 2, _]), "{opening:?}: {answer:?}");
    }
    Ok(())
}

async fn end_during_the_handshake_is_not_a_tls_error() -> io::Result<()> {
    let (near, far) = pair().await?;
    drop(near.send(&[0x16, 3, 1]));
    drop(near);
    let error = TlsStream::accept(far, Arc::new(Configs::new().server)).await.unwrap_err();
    assert_eq!((error.kind(), tls::error_of(&error)), (ErrorKind::UnexpectedEof, None));
    Ok(())
}

async fn name_with_a_port_is_refused() -> io::Result<()> {
    let error = Configs::new().shake("localhost:443", pair().await?).await.0.unwrap_err();
    assert!(error.to_string().contains("\"localhost:443\" is not a host name"), "{error}");
    Ok(())
}
