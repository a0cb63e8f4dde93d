//! Loading the certificates of the TLS listeners, and of a relay.

use super::args::ServerArgs;
use super::relay::Forwarding;
use lapio::tls::rustls::{ClientConfig, RootCertStore, ServerConfig};
use lapio::tls::{self, Identity, Trust};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

/// A certificate's file, and when it expires.
pub type Expiry = (String, SystemTime);

async fn identity(chain: &Path, key: &Path) -> io::Result<(Identity, Expiry)> {
    let identity = Identity::load(chain, key).await?;
    let expiry = (chain.display().to_string(), identity.expires());
    Ok((identity, expiry))
}

/// `None` if no listener needs any.
pub async fn for_listeners(args: &ServerArgs) -> io::Result<Option<(Arc<ServerConfig>, Expiry)>> {
    let (Some(chain), Some(key)) = (&args.tls_cert, &args.tls_key) else { return Ok(None) };
    if args.tls.is_empty() && args.relp_tls.is_empty() {
        tracing::warn!("nothing is encrypted: --tls-cert is only for --tls and --relp-tls");
        return Ok(None);
    }
    let (identity, expiry) = identity(chain, key).await?;
    let mut config = match &args.tls_client_ca {
        Some(path) => Trust::load(path).await?.server_config([identity])?,
        None => tls::server_config([identity], None)?,
    };
    // A sender that never reads would close with its tickets unread. That resets the
    // connection, and discards the messages that it had yet to send.
    config.send_tls13_tickets = 0;
    Ok(Some((Arc::new(config), expiry)))
}

pub async fn for_relay(
    forwarding: &Forwarding,
) -> io::Result<(Option<Arc<ClientConfig>>, Option<Expiry>)> {
    if !forwarding.target.is_encrypted {
        return Ok((None, None));
    }
    let (identity, expiry) = match &forwarding.identity {
        Some((chain, key)) => Some(identity(chain, key).await?).unzip(),
        None => (None, None),
    };
    let config = match &forwarding.ca {
        Some(path) => Trust::load(path).await?.client_config(identity),
        None => {
            let mut roots = RootCertStore::empty();
            let found = lapio::spawn_blocking(rustls_native_certs::load_native_certs).await?;
            if roots.add_parsable_certificates(found.certs).0 == 0 {
                return Err(io::Error::other("the system has no authorities: give --forward-ca"));
            }
            tls::client_config(roots, identity)
        }
    };
    Ok((Some(Arc::new(config)), expiry))
}
