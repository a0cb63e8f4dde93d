//! In place of connections to backends, without the feature `proxy`. A configuration that names one has
//! been refused.

mod address;
mod os;
mod settings;

use std::io;
use std::sync::Arc;

pub use self::address::Address;
pub use self::settings::{Balance, Settings};
use crate::handler::Handler;
use crate::message::{Request, Response};

pub enum Backends {}
pub enum Upstream {}

impl Backends {
    pub async fn open(_: Settings) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

impl Upstream {
    pub fn new(backends: Arc<Backends>) -> Self {
        match *backends {}
    }
}

impl Handler for Upstream {
    async fn handle(&self, _: &mut Request) -> Response {
        match *self {}
    }
}
