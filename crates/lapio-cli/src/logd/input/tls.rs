//! TLS for a connection on the Reactor. Bytes go in and out; the caller does the I/O.

use lapio::tls::rustls::{ServerConfig, ServerConnection};
use std::io::{self, BufRead, Write};
use std::sync::Arc;

pub struct Tls(Box<ServerConnection>);

impl Tls {
    pub fn new(config: Arc<ServerConfig>) -> io::Result<Tls> {
        let mut connection = ServerConnection::new(config).map_err(io::Error::other)?;
        // What is written is taken out again at once, and its owner bounds that.
        connection.set_buffer_limit(None);
        Ok(Tls(Box::new(connection)))
    }

    pub fn is_established(&self) -> bool {
        !self.0.is_handshaking()
    }

    /// The name in the sender's certificate, once that has been verified.
    pub fn peer_name(&self) -> Option<String> {
        let certificate = self.0.peer_certificates().filter(|_| self.is_established())?.first()?;
        lapio::tls::names_in(certificate).into_iter().next()
    }

    /// Decrypts the start of `bytes`, and advances them. What came before a fault can still be read.
    pub fn decrypt(&mut self, bytes: &mut &[u8]) -> Result<(), String> {
        self.0.read_tls(bytes).map_err(|error| error.to_string())?;
        self.0.process_new_packets().map(drop).map_err(|error| lapio::tls::explain(&error))
    }

    /// Gives `take` all that has been decrypted. Returns whether the sender has said that is all.
    pub fn read(
        &mut self,
        mut take: impl FnMut(&[u8]) -> Result<(), String>,
    ) -> Result<bool, String> {
        let mut reader = self.0.reader();
        loop {
            let Ok(text) = reader.fill_buf() else { return Ok(false) };
            let len = text.len();
            if len == 0 {
                return Ok(true);
            }
            take(text)?;
            reader.consume(len);
        }
    }

    pub fn write(&mut self, text: &[u8]) {
        self.0.writer().write_all(text).expect("its buffer has no limit");
    }

    pub fn close(&mut self) {
        self.0.send_close_notify();
    }

    /// Appends what is to be sent.
    pub fn take_output(&mut self, out: &mut Vec<u8>) {
        while self.0.wants_write() {
            self.0.write_tls(out).expect("writing to memory cannot fail");
        }
    }
}
