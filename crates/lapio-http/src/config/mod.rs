//! What to serve, and how: a [`Config`], its sites and their rules, and the types of their settings.
//!
//! Most of those types are parsed from the text that `lapio serve` takes for them.

mod declare;
mod form;
mod hints;
pub(crate) mod model;
mod parsers;
mod read;
mod resolve;
mod settings;
pub mod values;

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

pub use self::declare::Key;
pub(crate) use self::settings::Settings;
pub use self::settings::{Config, Rule};
pub use crate::clients::Network;
pub use crate::conn::upstream::Address as Backend;
pub use crate::handlers::custom_errors::ErrorPage;
pub use crate::handlers::headers::{CacheControl, HeaderRule};
pub use crate::handlers::redirect::Destination;
use crate::handlers::rules::Prefix;
use crate::handlers::sites::Host;

/// What is served under some names.
#[derive(Clone, Debug, Default)]
pub struct Site {
    rules: BTreeMap<Prefix, Rule>,
}

/// The PEM files of a certificate. Both may name the same file.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct TlsFiles {
    /// The server's certificate, followed by its chain.
    pub certificate: PathBuf,
    /// The private key, not encrypted: PKCS #8, PKCS #1 or SEC1.
    pub key: PathBuf,
}

/// Where requests are logged.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum AccessLog {
    /// Nowhere.
    #[default]
    Off,
    /// To standard output.
    Stdout,
    /// At the end of a file, which a reload opens again.
    File(PathBuf),
}

/// The form of a line in the access log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum LogFormat {
    /// The combined format of Apache and nginx.
    #[default]
    Combined,
    /// One JSON object a line.
    Json,
}

impl Config {
    /// Serves the folder `root`, with the defaults.
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Config { root: root.into(), ..Config::default() }
    }

    /// The site with these names, such as `example.com, *.example.com`. It is added if it is new.
    pub fn site(&mut self, names: &str) -> io::Result<&mut Site> {
        Ok(self.sites.entry(hosts(names)?).or_default())
    }

    /// The rule for a path of every site, and all below it.
    pub fn path(&mut self, prefix: &str) -> io::Result<&mut Rule> {
        self.common.path(prefix)
    }

    /// Whether HTTPS is on offer.
    pub fn has_tls(&self) -> bool {
        let has_files = self.tls.is_some() || !self.certificates.is_empty();
        has_files || !self.tls_cert.is_empty() || self.acme.is_some()
    }

    /// The first name of each site that has one.
    pub fn site_names(&self) -> impl Iterator<Item = String> {
        self.sites.keys().map(|hosts| hosts[0].to_string())
    }
}

impl Site {
    /// The rule for a path and all below it. That of `/` is for the whole site.
    pub fn path(&mut self, prefix: &str) -> io::Result<&mut Rule> {
        Ok(self.at(prefix.parse()?))
    }

    fn at(&mut self, prefix: Prefix) -> &mut Rule {
        self.rules.entry(prefix).or_default()
    }
}

impl TlsFiles {
    /// Names the files. They are read when the server is opened, and at each reload.
    pub fn new(certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        TlsFiles { certificate: certificate.into(), key: key.into() }
    }
}

fn hosts(names: &str) -> io::Result<Vec<Host>> {
    let each = names.split(|c: char| c == ',' || c.is_whitespace()).filter(|it| !it.is_empty());
    match each.map(str::parse).collect::<io::Result<Vec<Host>>>()? {
        hosts if hosts.is_empty() => Ok(vec![names.parse()?]),
        hosts => Ok(hosts),
    }
}
