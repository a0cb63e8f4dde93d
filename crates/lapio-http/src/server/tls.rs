//! The TLS settings of a server.

use std::io;

use lapio::tls::rustls::ServerConfig;
use lapio::tls::{self, Identity};

use super::config::TlsFiles;

pub async fn load(files: &TlsFiles) -> io::Result<ServerConfig> {
    let identity = Identity::load(&files.certificate, &files.key).await?;
    let mut config = tls::server_config([identity], None)?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into(), b"http/1.0".into()];
    Ok(config)
}
