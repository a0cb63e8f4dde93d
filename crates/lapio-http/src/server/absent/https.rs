//! In place of HTTPS, without the feature `tls`. A configuration that asks for it has been refused.

use std::io;
use std::path::Path;
use std::sync::Arc;

use super::metrics::Page;
use super::transport::Shared;
use crate::config::model::Model;
use crate::conn::ServerConfig;
use crate::handlers::auth::CertificateCheck;
use crate::handlers::proofs::Proofs;
use crate::reload::Reloadable;

pub struct Https;
pub struct Loaded;

#[derive(Default)]
pub struct Certificates {
    pub proofs: Proofs,
}

impl Loaded {
    pub async fn read(_: &Model, _: Option<&Https>) -> io::Result<Self> {
        Ok(Loaded)
    }

    pub async fn make_folder(&self) -> io::Result<()> {
        Ok(())
    }
}

impl Https {
    pub fn new(_: Arc<Shared>, _: Loaded) -> io::Result<Self> {
        Ok(Https)
    }

    pub fn install(&self, _: Loaded) -> io::Result<()> {
        Ok(())
    }

    pub async fn reload(&self, _: &Model) -> io::Result<()> {
        Ok(())
    }

    pub async fn renew(&self) {}

    pub fn describe(&self, _: &mut Page) {}
}

impl Certificates {
    pub fn client_check(&self, _: &Path) -> CertificateCheck {
        Box::new(|_| None)
    }

    pub fn config(&self) -> Option<Arc<Reloadable<ServerConfig>>> {
        None
    }
}
