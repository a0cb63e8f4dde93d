//! A connection's records after its handshake: data, alerts, key updates and session tickets.
//! It does no I/O.

use super::failure;
use super::keys::{CONTENT, HEADER, Key, OVERHEAD};
use crate::engine::{Cipher, Ending};
use crate::{Buf, BufMut};
use lapio_driver::buf::join;
use rustls::client::ClientConnectionData;
use rustls::kernel::KernelConnection;
use rustls::server::ServerConnectionData;
use rustls::{AlertDescription as Alert, ContentType, Error, ExtractedSecrets, HandshakeType};
use rustls::{InvalidMessage, PeerMisbehaved, ProtocolVersion, SupportedCipherSuite};
use std::{io, mem};

/// The longest record that either version allows (RFC 5246 §6.2.3).
const LONGEST_RECORD: usize = HEADER + CONTENT + 2048;
/// The longest handshake message, as in rustls.
const LONGEST_MESSAGE: usize = 0xffff;
/// Records and messages in a row that may bring no data. Each costs work that nobody asked for.
const MOST_WITHOUT_DATA: u8 = 64;

const WARNING: u8 = 1;
const FATAL: u8 = 2;
/// A `KeyUpdate` that does not ask for one in return.
const KEY_UPDATE: [u8; 5] = [24, 0, 0, 1, 0];

/// How many bytes it takes to act on the record that `start` begins: all of it, or only its header
/// if that is incomplete or cannot be a record's.
pub fn needed(start: &[u8]) -> usize {
    match *start {
        [20..=23, 3, _, high, low, ..] => {
            let len = HEADER + usize::from(u16::from_be_bytes([high, low]));
            if len <= LONGEST_RECORD { len } else { HEADER }
        }
        _ => HEADER,
    }
}

/// What rustls keeps of a connection, to derive its next keys.
pub enum Secrets {
    Client(KernelConnection<ClientConnectionData>),
    Server(KernelConnection<ServerConnectionData>),
}

/// Calls a method that both sides have.
macro_rules! either {
    ($secrets:expr, $method:ident) => {
        match $secrets {
            Secrets::Client(client) => client.$method(),
            Secrets::Server(server) => server.$method(),
        }
    };
}

enum Output {
    Open,
    /// The input has failed, and this alert says why.
    Failing(Alert),
    /// The last alert has been encrypted.
    Ended,
    /// The peer has sent this fatal alert, and nothing more may go to it.
    Refused(Alert),
}

pub struct Records {
    secrets: Secrets,
    version: ProtocolVersion,

    sending: Key,
    output: Output,
    content_size: usize,
    /// How many records one key can safely protect.
    key_limit: u64,
    /// The peer has asked for a new key, which is due before the next data (RFC 8446 §4.6.3).
    owes_key_update: bool,

    receiving: Key,
    partial_record: Buf,
    partial_message: Buf,
    without_data: u8,
}

impl Records {
    /// `record_size` is rustls's `max_fragment_size`, which counts the header.
    pub fn new(
        keys: ExtractedSecrets,
        secrets: Secrets,
        record_size: Option<usize>,
    ) -> io::Result<Records> {
        let version = either!(&secrets, protocol_version);
        let suite = match either!(&secrets, negotiated_cipher_suite) {
            SupportedCipherSuite::Tls12(suite) => &suite.common,
            SupportedCipherSuite::Tls13(suite) => &suite.common,
        };
        Ok(Records {
            secrets,
            version,
            sending: Key::new(keys.tx, version).map_err(failure)?,
            output: Output::Open,
            content_size: record_size.map_or(CONTENT, |size| size - HEADER),
            key_limit: suite.confidentiality_limit,
            owes_key_update: false,
            receiving: Key::new(keys.rx, version).map_err(failure)?,
            partial_record: Buf::new(),
            partial_message: Buf::new(),
            without_data: 0,
        })
    }

    fn is_tls13(&self) -> bool {
        self.version == ProtocolVersion::TLSv1_3
    }

    /// Takes the next whole record from what was left over and `received`, or keeps its start.
    fn next_record(&mut self, received: &mut Buf) -> Option<Buf> {
        let partial = &mut self.partial_record;
        if partial.is_empty() && received.len() >= needed(received) {
            return Some(received.split_to(needed(received)));
        }
        while !received.is_empty() {
            let more = received.split_to(received.len().min(needed(partial) - partial.len()));
            *partial = join(mem::take(partial), more);
            if partial.len() == needed(partial) {
                return Some(mem::take(partial));
            }
        }
        // The rest may be long in coming, and a slice would hold the whole block until then.
        *partial = lapio_driver::buf::compact(mem::take(partial));
        None
    }

    /// Appends the record's data to `plaintext`, and says whether it was the peer's `close_notify`.
    fn read_record(&mut self, record: &[u8], plaintext: &mut BufMut) -> Result<bool, Error> {
        match *record {
            [20..=23, 3, _, 0, 0] => return Err(InvalidMessage::InvalidEmptyPayload.into()),
            [20..=23, 3, _, _, _] => return Err(Error::PeerSentOversizedRecord),
            [_, _, _, _, _] => return Err(InvalidMessage::InvalidContentType.into()),
            _ => {}
        }
        let start = plaintext.len();
        let kind = self.receiving.open(record, plaintext)?;
        if kind != ContentType::Handshake && !self.partial_message.is_empty() {
            return Err(PeerMisbehaved::MessageInterleavedWithHandshakeMessage.into());
        }
        if kind == ContentType::ApplicationData && plaintext.len() > start {
            self.without_data = 0;
            return Ok(false);
        }
        let content = Buf::copy_from_slice(&plaintext[start..]);
        plaintext.truncate(start);
        match kind {
            ContentType::ApplicationData => self.note_no_data().map(|()| false),
            ContentType::Alert => self.read_alert(&content),
            ContentType::Handshake => self.read_messages(content).map(|()| false),
            got_type => {
                let expect_types = vec![ContentType::ApplicationData];
                Err(Error::InappropriateMessage { expect_types, got_type })
            }
        }
    }

    fn note_no_data(&mut self) -> Result<(), Error> {
        self.without_data += 1;
        match self.without_data > MOST_WITHOUT_DATA {
            true => Err(PeerMisbehaved::TooManyEmptyFragments.into()),
            false => Ok(()),
        }
    }

    fn read_alert(&mut self, content: &[u8]) -> Result<bool, Error> {
        let &[level @ (WARNING | FATAL), alert] = content else {
            return Err(InvalidMessage::UnexpectedMessage("alert").into());
        };
        match Alert::from(alert) {
            Alert::CloseNotify => Ok(true),
            // TLS 1.3 has only this one warning (RFC 8446 §6).
            alert if level == WARNING && (alert == Alert::UserCanceled || !self.is_tls13()) => {
                self.note_no_data().map(|()| false)
            }
            alert => Err(Error::AlertReceived(alert)),
        }
    }

    /// A record may hold several handshake messages, and a message may span records.
    fn read_messages(&mut self, content: Buf) -> Result<(), Error> {
        if !self.is_tls13() {
            return Err(PeerMisbehaved::TooManyRenegotiationRequests.into());
        }
        if content.is_empty() {
            return Err(InvalidMessage::InvalidEmptyPayload.into());
        }
        let mut messages = join(mem::take(&mut self.partial_message), content);
        while let [kind, high, middle, low, ref rest @ ..] = *messages {
            let len = u32::from_be_bytes([0, high, middle, low]) as usize;
            if len > LONGEST_MESSAGE {
                return Err(InvalidMessage::HandshakePayloadTooLarge.into());
            }
            let Some((body, after)) = rest.split_at_checked(len) else { break };
            self.note_no_data()?;
            match (HandshakeType::from(kind), &mut self.secrets) {
                (HandshakeType::KeyUpdate, _) if !after.is_empty() => {
                    return Err(PeerMisbehaved::KeyEpochWithPendingFragment.into());
                }
                (HandshakeType::KeyUpdate, _) => self.read_key_update(body)?,
                (HandshakeType::NewSessionTicket, Secrets::Client(client)) => {
                    client.handle_new_session_ticket(body)?;
                }
                (got_type, _) => {
                    let expect_types = vec![HandshakeType::KeyUpdate];
                    return Err(Error::InappropriateHandshakeMessage { expect_types, got_type });
                }
            }
            messages.advance(4 + len);
        }
        if !messages.is_empty() {
            self.partial_message = messages;
        }
        Ok(())
    }

    fn read_key_update(&mut self, body: &[u8]) -> Result<(), Error> {
        let &[requested @ (0 | 1)] = body else {
            return Err(InvalidMessage::InvalidKeyUpdate.into());
        };
        self.owes_key_update |= requested == 1;
        self.receiving = Key::new(either!(&mut self.secrets, update_rx_secret)?, self.version)?;
        Ok(())
    }

    fn fail(&mut self, error: Error) -> Ending {
        match (&error, &self.output) {
            (Error::AlertReceived(alert), _) => self.output = Output::Refused(*alert),
            (_, Output::Open) => self.output = Output::Failing(alert_for(&error)),
            _ => {}
        }
        (self.partial_record, self.partial_message) = Default::default();
        Ending::Failed(failure(error))
    }

    /// Changes the sending key if the peer has asked, or if it has only one record left in it.
    fn renew_key_if_due(&mut self, out: &mut BufMut) -> Result<(), Error> {
        if !self.owes_key_update && self.sending.records_protected() + 1 < self.key_limit {
            return Ok(());
        }
        if !self.is_tls13() {
            let message =
                "the key has protected all that it safely can, and TLS 1.2 has no new one";
            return Err(Error::General(message.into()));
        }
        self.sending.seal(ContentType::Handshake, out, |out| out.extend_from_slice(&KEY_UPDATE))?;
        self.sending = Key::new(either!(&mut self.secrets, update_tx_secret)?, self.version)?;
        self.owes_key_update = false;
        Ok(())
    }

    fn write(&mut self, pieces: &[&[u8]], last: bool) -> Result<Buf, Error> {
        let mut left: usize = pieces.iter().map(|piece| piece.len()).sum();
        if let (Output::Refused(alert), 1..) = (&self.output, left) {
            return Err(Error::AlertReceived(*alert));
        }
        let records = left.div_ceil(self.content_size) + usize::from(last);
        let mut out = BufMut::with_capacity(left + records * OVERHEAD + 2);
        let (mut pieces, mut piece) = (pieces.iter(), &[][..]);
        while left > 0 {
            self.renew_key_if_due(&mut out)?;
            let mut room = left.min(self.content_size);
            left -= room;
            self.sending.seal(ContentType::ApplicationData, &mut out, |out| {
                while room > 0 {
                    if piece.is_empty() {
                        piece = pieces.next().expect("the pieces were counted");
                    }
                    let part;
                    (part, piece) = piece.split_at(piece.len().min(room));
                    out.extend_from_slice(part);
                    room -= part.len();
                }
            })?;
        }
        let alert = match self.output {
            Output::Open if last => [WARNING, Alert::CloseNotify.into()],
            Output::Failing(alert) if last => [FATAL, alert.into()],
            _ => return Ok(out.freeze()),
        };
        self.output = Output::Ended;
        self.sending.seal(ContentType::Alert, &mut out, |out| out.extend_from_slice(&alert))?;
        Ok(out.freeze())
    }
}

impl Cipher for Records {
    fn decrypt(&mut self, mut received: Buf) -> (Buf, Option<Ending>) {
        let (most, mut plaintext) = (self.partial_record.len() + received.len(), None);
        let mut ending = None;
        while ending.is_none()
            && let Some(record) = self.next_record(&mut received)
        {
            let plaintext = plaintext.get_or_insert_with(|| BufMut::with_capacity(most));
            let genuine = plaintext.len();
            ending = match self.read_record(&record, plaintext) {
                Ok(closed) => closed.then_some(Ending::Clean),
                Err(error) => {
                    plaintext.truncate(genuine);
                    Some(self.fail(error))
                }
            };
        }
        let plaintext = plaintext.filter(|plaintext| !plaintext.is_empty());
        (plaintext.map(BufMut::freeze).unwrap_or_default(), ending)
    }

    fn encrypt(&mut self, pieces: &[&[u8]], last: bool) -> io::Result<Buf> {
        self.write(pieces, last).map_err(failure)
    }

    fn owes_ending(&self) -> bool {
        matches!(self.output, Output::Open | Output::Failing(_))
    }
}

fn alert_for(error: &Error) -> Alert {
    match error {
        Error::DecryptError => Alert::BadRecordMac,
        Error::PeerSentOversizedRecord => Alert::RecordOverflow,
        Error::InvalidMessage(InvalidMessage::InvalidKeyUpdate) => Alert::IllegalParameter,
        Error::InvalidMessage(InvalidMessage::InvalidContentType) => Alert::UnexpectedMessage,
        Error::InvalidMessage(_) => Alert::DecodeError,
        Error::PeerMisbehaved(PeerMisbehaved::TooManyRenegotiationRequests) => {
            Alert::NoRenegotiation
        }
        Error::PeerMisbehaved(_)
        | Error::InappropriateMessage { .. }
        | Error::InappropriateHandshakeMessage { .. } => Alert::UnexpectedMessage,
        _ => Alert::InternalError,
    }
}
