//! What a connection keeps for one HTTP/2 stream. It is small, since there may be a hundred stalled.

use lapio::Buf;

use crate::conn::stream::{Stage, Upload};
use crate::message::{Headers, Share};
use crate::proto::h2::Receiver;

#[derive(Default)]
pub struct Exchange {
    pub stage: Stage,
    pub upload: Option<Box<Upload>>,
    pub share: Option<Box<Share>>,
    /// Its body has had nothing to give, since the connection last woke or sent.
    pub is_waiting: bool,
}

impl Receiver for Exchange {
    fn receive(&mut self, bytes: &[u8], is_last: bool) {
        let Some(upload) = &mut self.upload else { return };
        if !bytes.is_empty() {
            upload.push(Buf::copy_from_slice(bytes));
        }
        if is_last {
            upload.finish();
        }
    }

    fn receive_trailers(&mut self, trailers: Headers) {
        if let Some(upload) = &mut self.upload {
            upload.trailers = trailers;
        }
    }
}
