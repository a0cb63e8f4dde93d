//! Runs rustls's handshake over a stream, and then hands the keys to the stream's record layer.

use super::failure;
use super::records::{self, Records, Secrets};
use crate::net::TcpStream;
use crate::{Buf, BufMut};
use rustls::client::{ClientConnectionData, UnbufferedClientConnection};
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::{Acceptor, ServerConnectionData, UnbufferedServerConnection};
use rustls::unbuffered::{ConnectionState, EncodeError, EncodeTlsData, UnbufferedStatus};
use rustls::{ClientConfig, CommonState, HandshakeKind, ProtocolVersion, ServerConfig};
use std::io::{self, ErrorKind};
use std::sync::Arc;

/// The most that a peer may send in a handshake. rustls allows 64 KiB for one message.
const MOST_RECEIVED: usize = 256 << 10;

/// What a handshake settled.
#[derive(Debug)]
pub(super) struct Agreement {
    pub alpn_protocol: Option<Box<[u8]>>,
    pub server_name: Option<Box<str>>,
    pub peer_certificates: Box<[CertificateDer<'static>]>,
    pub version: ProtocolVersion,
    pub is_resumed: bool,
}

impl Agreement {
    fn new(state: &CommonState, server_name: Option<Box<str>>) -> Agreement {
        Agreement {
            alpn_protocol: state.alpn_protocol().map(Box::from),
            server_name,
            peer_certificates: state.peer_certificates().unwrap_or_default().into(),
            version: state.protocol_version().expect("the handshake is done"),
            is_resumed: state.handshake_kind() == Some(HandshakeKind::Resumed),
        }
    }
}

pub(super) async fn accept(
    stream: &TcpStream,
    mut config: Arc<ServerConfig>,
) -> io::Result<Agreement> {
    if !config.enable_secret_extraction || config.max_early_data_size > 0 {
        let config = Arc::make_mut(&mut config);
        (config.enable_secret_extraction, config.max_early_data_size) = (true, 0);
    }
    let record_size = config.max_fragment_size;
    let mut server = UnbufferedServerConnection::new(config).map_err(failure)?;
    let mut name = NameFinder::Reading(Box::default());
    exchange(stream, &mut server, |record| name.read(record)).await?;
    let agreement = Agreement::new(&server, name.found());
    let (keys, secrets) = server.dangerous_into_kernel_connection().map_err(failure)?;
    start(stream, Records::new(keys, Secrets::Server(secrets), record_size)?)?;
    Ok(agreement)
}

pub(super) async fn connect(
    stream: &TcpStream,
    name: ServerName<'static>,
    mut config: Arc<ClientConfig>,
) -> io::Result<Agreement> {
    if !config.enable_secret_extraction || config.enable_early_data {
        let config = Arc::make_mut(&mut config);
        (config.enable_secret_extraction, config.enable_early_data) = (true, false);
    }
    let record_size = config.max_fragment_size;
    let asked_for = match &name {
        ServerName::DnsName(name) if config.enable_sni => Some(name.as_ref().to_lowercase().into()),
        _ => None,
    };
    let mut client = UnbufferedClientConnection::new(config, name).map_err(failure)?;
    exchange(stream, &mut client, |_| ()).await?;
    let agreement = Agreement::new(&client, asked_for);
    let (keys, secrets) = client.dangerous_into_kernel_connection().map_err(failure)?;
    start(stream, Records::new(keys, Secrets::Client(secrets), record_size)?)?;
    Ok(agreement)
}

fn start(stream: &TcpStream, records: Records) -> io::Result<()> {
    stream.0.with(|engine, key| engine.start_cipher(key, Box::new(records)))
}

/// Sends and receives until the handshake is done. rustls is given one record at a time, so that
/// whatever follows the last is left in the stream. `watch` sees each too.
async fn exchange(
    stream: &TcpStream,
    side: &mut impl Side,
    mut watch: impl FnMut(&[u8]),
) -> io::Result<()> {
    // rustls keeps the parts of an unfinished message in `input`, until it says to discard them.
    let (mut input, mut discarded) = (BufMut::with_capacity(0), 0);
    let (mut output, mut received) = (BufMut::with_capacity(0), Buf::new());
    let result = loop {
        if let Err(error) = advance(side, &mut input, &mut discarded, &mut output) {
            break Err(failure(error));
        }
        if !side.state().is_handshaking() {
            break Ok(());
        }
        while received.len() < records::needed(&received) {
            flush(stream, &mut output);
            let more = stream.recv().await?;
            if more.is_empty() {
                let message = "the connection ended during the TLS handshake";
                return Err(io::Error::new(ErrorKind::UnexpectedEof, message));
            }
            received = lapio_driver::buf::join(received, more);
        }
        let record = received.split_to(records::needed(&received));
        if input.len() + record.len() > MOST_RECEIVED {
            break Err(failure(rustls::InvalidMessage::HandshakePayloadTooLarge));
        }
        watch(&record);
        input.extend_from_slice(&record);
    };
    flush(stream, &mut output);
    if !received.is_empty() {
        stream.unread(received);
    }
    result
}

fn flush(stream: &TcpStream, output: &mut BufMut) {
    if !output.is_empty() {
        // If it fails, so does the next receive or send.
        drop(stream.send(std::mem::replace(output, BufMut::with_capacity(0))));
    }
}

/// Lets rustls do all that it can with `input`. After an error, `output` ends with the alert.
fn advance(
    side: &mut impl Side,
    input: &mut [u8],
    discarded: &mut usize,
    output: &mut BufMut,
) -> Result<(), rustls::Error> {
    let mut result = Ok(());
    while result.is_ok() || side.state().wants_write() {
        let UnbufferedStatus { discard, state } = side.process(&mut input[*discarded..]);
        match state {
            Ok(ConnectionState::EncodeTlsData(data)) => encode(data, output),
            Ok(ConnectionState::TransmitTlsData(data)) => data.done(),
            Ok(ConnectionState::BlockedHandshake | ConnectionState::WriteTraffic(_)) => {
                *discarded += discard;
                break;
            }
            Ok(_) => return Err(rustls::Error::HandshakeNotComplete),
            Err(error) => result = result.and(Err(error)),
        }
        *discarded += discard;
    }
    result
}

fn encode<Data>(mut data: EncodeTlsData<'_, Data>, output: &mut BufMut) {
    let start = output.len();
    while let Err(EncodeError::InsufficientSize(size)) = data.encode(&mut output[start..]) {
        output.resize(start + size.required_size, 0);
    }
}

/// What rustls's client and server have in common, though no trait of its own says so.
trait Side {
    type Data;
    fn state(&self) -> &CommonState;
    fn process<'i>(&mut self, input: &'i mut [u8]) -> UnbufferedStatus<'_, 'i, Self::Data>;
}

impl Side for UnbufferedServerConnection {
    type Data = ServerConnectionData;

    fn state(&self) -> &CommonState {
        self
    }

    fn process<'i>(&mut self, input: &'i mut [u8]) -> UnbufferedStatus<'_, 'i, Self::Data> {
        self.process_tls_records(input)
    }
}

impl Side for UnbufferedClientConnection {
    type Data = ClientConnectionData;

    fn state(&self) -> &CommonState {
        self
    }

    fn process<'i>(&mut self, input: &'i mut [u8]) -> UnbufferedStatus<'_, 'i, Self::Data> {
        self.process_tls_records(input)
    }
}

/// Finds the name in a client's hello, which rustls's unbuffered server does not tell.
enum NameFinder {
    Reading(Box<Acceptor>),
    Done(Option<Box<str>>),
}

impl NameFinder {
    fn read(&mut self, mut record: &[u8]) {
        while let NameFinder::Reading(acceptor) = self
            && !record.is_empty()
        {
            match acceptor.read_tls(&mut record).map(|_| acceptor.accept()) {
                Ok(Ok(None)) => {}
                Ok(Ok(Some(hello))) => {
                    *self = NameFinder::Done(hello.client_hello().server_name().map(Box::from));
                }
                // The handshake fails for the same reason.
                _ => *self = NameFinder::Done(None),
            }
        }
    }

    fn found(self) -> Option<Box<str>> {
        match self {
            NameFinder::Reading(_) => None,
            NameFinder::Done(name) => name,
        }
    }
}
