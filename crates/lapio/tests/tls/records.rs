//! What a server makes of unusual and of faulty records. The test is the client: it takes the keys
//! from rustls after the handshake, and writes TLS 1.3 records of its own.

use crate::harness::Case;
use crate::peers::*;
use crate::support::*;
use lapio::net::TcpStream;
use lapio::tls::rustls::crypto::cipher::Nonce;
use lapio::tls::rustls::{
    AlertDescription as Alert, ClientConnection, ConnectionTrafficSecrets, Error,
};
use lapio::tls::{self, TlsStream};
use ring::aead::{self, Aad, LessSafeKey, UnboundKey};
use std::io;
use std::sync::Arc;

const CHANGE_CIPHER_SPEC: u8 = 20;
const ALERT: u8 = 21;
const HANDSHAKE: u8 = 22;
const DATA: u8 = 23;

pub fn cases() -> Vec<Case> {
    vec![
        Case::task(any_split_of_padded_and_empty_records_gives_the_same_bytes),
        Case::task(faulty_record_gets_its_alert_and_gives_no_byte),
        Case::task(replayed_or_skipped_record_is_refused),
        Case::task(nothing_after_close_notify_is_received),
        Case::task(peers_alert_fails_both_directions),
    ]
}

struct Client {
    socket: TcpStream,
    sending: (u64, ConnectionTrafficSecrets),
    receiving: (u64, ConnectionTrafficSecrets),
}

fn next_key(
    (sequence, secrets): &mut (u64, ConnectionTrafficSecrets),
) -> (LessSafeKey, aead::Nonce) {
    let ConnectionTrafficSecrets::Aes256Gcm { key, iv } = secrets else { panic!("another suite") };
    let key = LessSafeKey::new(UnboundKey::new(&aead::AES_256_GCM, key.as_ref()).unwrap());
    *sequence += 1;
    (key, aead::Nonce::assume_unique_for_key(Nonce::new(iv, *sequence - 1).0))
}

impl Client {
    async fn connect() -> io::Result<(Client, TlsStream)> {
        let (Configs { client, mut server }, (stream, mut socket)) =
            (Configs::new(), std_pair().await?);
        server.send_tls13_tickets = 0;
        let client = lapio::spawn_blocking(move || {
            let name = "localhost".try_into().unwrap();
            let mut tls = ClientConnection::new(Arc::new(client), name).unwrap();
            tls.complete_io(&mut socket).unwrap();
            (socket, tls.dangerous_extract_secrets().unwrap())
        });
        let server = TlsStream::accept(stream, Arc::new(server)).await?;
        let (socket, keys) = client.await?;
        let socket = TcpStream::from_std(socket)?;
        Ok((Client { socket, sending: keys.tx, receiving: keys.rx }, server))
    }

    fn record(&mut self, kind: u8, content: &[u8], padding: usize) -> Vec<u8> {
        let mut body = [content, &[kind], &vec![0; padding]].concat();
        let [high, low] = (body.len() as u16 + 16).to_be_bytes();
        let (header, (key, nonce)) = ([DATA, 3, 3, high, low], next_key(&mut self.sending));
        key.seal_in_place_append_tag(nonce, Aad::from(header), &mut body).unwrap();
        [&header[..], &body].concat()
    }

    /// The one record that the server sends before its end, which must be a fatal alert.
    async fn alert(&mut self) -> io::Result<Alert> {
        let mut record = recv_to_end(&self.socket).await?;
        let ((header, body), (key, nonce)) =
            (record.split_at_mut(5), next_key(&mut self.receiving));
        match key.open_in_place(nonce, Aad::from(header), body).unwrap() {
            &mut [2, alert, ALERT] => Ok(alert.into()),
            other => panic!("{other:?} is not a fatal alert"),
        }
    }
}

async fn any_split_of_padded_and_empty_records_gives_the_same_bytes() -> io::Result<()> {
    for seed in 0..8 {
        let ((mut client, server), mut random) = (Client::connect().await?, Random(seed));
        let (mut wire, mut expected) = (Vec::new(), Vec::new());
        for _ in 0..20 {
            let len = [0, 1, 2, 300, 16_383, 16_384][random.below(6) as usize];
            // Content that ends in zeros must not be taken for padding.
            let content = if random.below(4) == 0 { vec![0; len] } else { pattern(seed, len) };
            let padding = random.below(2) * random.below(16_385 - len as u64);
            wire.extend(client.record(DATA, &content, padding as usize));
            expected.extend(content);
        }
        wire.extend(client.record(ALERT, &[1, Alert::UserCanceled.into()], 0));
        wire.extend(client.record(ALERT, &[1, Alert::CloseNotify.into()], 3));
        let received = lapio::spawn(async move { recv_to_end(&server).await });
        while !wire.is_empty() {
            let most = [4, 30, 40_000][random.below(3) as usize];
            let rest = wire.split_off(wire.len().min(1 + random.below(most) as usize));
            client.socket.send(std::mem::replace(&mut wire, rest)).await?;
            lapio::task::yield_now().await;
        }
        assert_bytes(&received.await??, &expected);
    }
    Ok(())
}

async fn faulty_record_gets_its_alert_and_gives_no_byte() -> io::Result<()> {
    type Fault = fn(&mut Client) -> Vec<u8>;
    let faults: [(Fault, Alert); 15] = [
        (|c| c.record(DATA, &[1; 16_385], 0), Alert::RecordOverflow),
        (|_| vec![DATA, 3, 3, 0xff, 0xff], Alert::RecordOverflow),
        (|_| vec![DATA, 3, 3, 0, 0], Alert::DecodeError),
        (|_| vec![DATA, 3, 3, 0, 1, 0], Alert::BadRecordMac),
        (|_| vec![ALERT, 3, 3, 0, 2, 1, 0], Alert::BadRecordMac),
        (|_| b"GET /".to_vec(), Alert::UnexpectedMessage),
        (|c| c.record(0, b"", 9), Alert::UnexpectedMessage),
        (|c| c.record(CHANGE_CIPHER_SPEC, &[1], 0), Alert::UnexpectedMessage),
        (|c| c.record(ALERT, &[1], 0), Alert::DecodeError),
        (|c| c.record(HANDSHAKE, &[24, 0, 0, 1, 2], 0), Alert::IllegalParameter),
        (|c| c.record(HANDSHAKE, &[24, 0, 0, 1, 0, 24], 0), Alert::UnexpectedMessage),
        (|c| c.record(HANDSHAKE, &[4, 0, 0, 0], 0), Alert::UnexpectedMessage),
        (|c| c.record(HANDSHAKE, &[4, 1, 0, 0], 0), Alert::DecodeError),
        (
            |c| [c.record(HANDSHAKE, &[24], 0), c.record(DATA, b"x", 0)].concat(),
            Alert::UnexpectedMessage,
        ),
        (|c| (0..65).flat_map(|_| c.record(DATA, b"", 0)).collect(), Alert::UnexpectedMessage),
    ];
    for (index, (fault, alert)) in faults.into_iter().enumerate() {
        let (mut client, server) = Client::connect().await?;
        let wire =
            [client.record(DATA, b"good", 0), fault(&mut client), client.record(DATA, b"late", 0)];
        client.socket.send(wire.concat()).await?;
        assert_eq!(server.recv().await?, b"good", "{index}");
        assert!(tls::error_of(&server.recv().await.unwrap_err()).is_some(), "{index}");
        assert_eq!(client.alert().await?, alert, "{index}");
    }
    Ok(())
}

async fn replayed_or_skipped_record_is_refused() -> io::Result<()> {
    for second in [0, 2] {
        let (mut client, server) = Client::connect().await?;
        let records = [b"0", b"1", b"2"].map(|content| client.record(DATA, content, 0));
        client.socket.send([&records[0][..], &records[second]].concat()).await?;
        let error = server.recv_exact(2).await.unwrap_err();
        assert_eq!(tls::error_of(&error), Some(&Error::DecryptError));
    }
    Ok(())
}

async fn nothing_after_close_notify_is_received() -> io::Result<()> {
    let (mut client, server) = Client::connect().await?;
    let wire = [client.record(ALERT, &[1, 0], 0), client.record(DATA, b"late", 0)];
    client.socket.send(wire.concat()).await?;
    assert_eq!(recv_to_end(&server).await?, b"");
    Ok(())
}

async fn peers_alert_fails_both_directions() -> io::Result<()> {
    let (mut client, server) = Client::connect().await?;
    let queued = server.send(pattern(1, LARGE));
    let alert = client.record(ALERT, &[2, Alert::UnknownCA.into()], 0);
    client.socket.send(alert).await?;
    let error = server.recv().await.unwrap_err();
    assert!(tls::explain(tls::error_of(&error).unwrap()).contains("does not trust the authority"));
    assert!(recv_to_end(&client.socket).await.map_or(true, |sent| sent.len() < LARGE));
    assert_eq!(tls::error_of(&queued.await.unwrap_err()), tls::error_of(&error));
    Ok(())
}
