//! What `quinn-proto` is told of the server's certificates and limits.

use std::sync::Arc;
use std::time::SystemTime;

use lapio::tls::rustls;
use quinn_proto::crypto::rustls::QuicServerConfig;
use quinn_proto::{
    AckFrequencyConfig, EndpointConfig, ServerConfig, TimeSource, TransportConfig, VarInt,
};

use super::congestion;
use super::ids::{Generator, Key};
use crate::limits::Limits;
use crate::limits::http2::STREAMS;
use crate::limits::http3::{
    ACK_DELAY, CHECK_INTERVAL, CONNECTION_WINDOW, PACKETS_AN_ACK, STREAM_WINDOW, UNI_STREAMS,
};

const VERSION_1: u32 = 1;

/// The loop's, which may be the simulator's.
struct Clock;

impl TimeSource for Clock {
    fn now(&self) -> SystemTime {
        lapio::time::system_time()
    }
}

pub fn endpoint(key: Arc<Key>, socket: u16) -> EndpointConfig {
    let mut config = EndpointConfig::default();
    config.supported_versions(vec![VERSION_1]);
    config.cid_generator(move || Box::new(Generator::new(key.clone(), socket)));
    config
}

/// The key for Retry's tokens is taken over from `earlier`, so that no handshake fails for a change.
pub fn server(
    tls: &rustls::ServerConfig,
    limits: &Limits,
    earlier: Option<&ServerConfig>,
) -> ServerConfig {
    let mut tls = tls.clone();
    // Early data can be replayed.
    (tls.alpn_protocols, tls.max_early_data_size) = (vec![b"h3".into()], 0);
    let crypto = Arc::new(QuicServerConfig::try_from(tls).expect("lapio's provider has AES-128"));
    let mut config = earlier.cloned().unwrap_or_else(|| ServerConfig::with_crypto(crypto.clone()));
    config.crypto = crypto;
    config.validation_token.sent(0);
    config.transport_config(transport(limits).into()).time_source(Arc::new(Clock));
    config
}

fn transport(limits: &Limits) -> TransportConfig {
    // The server's own timeouts come first. A busy connection is pinged well within this.
    let silence = limits.idle_timeout.max(limits.send_timeout).saturating_add(4 * CHECK_INTERVAL);
    let mut acks = AckFrequencyConfig::default();
    acks.ack_eliciting_threshold((PACKETS_AN_ACK - 1).into()).max_ack_delay(Some(ACK_DELAY));
    let mut config = TransportConfig::default();
    config
        .ack_frequency_config(Some(acks))
        .congestion_controller_factory(Arc::new(congestion::Factory::default()))
        .max_idle_timeout(silence.try_into().ok())
        .max_concurrent_bidi_streams((STREAMS as u32).into())
        .max_concurrent_uni_streams(UNI_STREAMS.into())
        .stream_receive_window(STREAM_WINDOW.into())
        .receive_window(CONNECTION_WINDOW.into())
        // The application counts what it has given to be sent.
        .send_window(VarInt::MAX.into())
        // Without this, a stream keeps its turn for as long as it has data, whatever the priorities.
        .send_fairness(true)
        .datagram_receive_buffer_size(None);
    config
}
