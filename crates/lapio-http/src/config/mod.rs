//! What to serve, and how: a [`Config`], its sites and their rules, and the types of their settings.
//!
//! Most of those types are parsed from the text that `lapio serve` takes for them.

mod addresses;
mod auth_service;
mod declare;
mod form;
mod hints;
pub(crate) mod model;
mod parsers;
mod read;
mod resolve;
mod routes;
mod settings;
mod source;
pub mod values;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;
use std::{fmt, io};

pub use self::auth_service::AuthService;
pub use self::declare::Key;
pub(crate) use self::settings::Settings;
pub use self::settings::{Config, Rule};
pub use crate::clients::Network;
pub use crate::conn::upstream::{Address as Backend, Balance};
pub use crate::handlers::custom_errors::ErrorPage;
pub use crate::handlers::fixed::Fixed;
use crate::handlers::glob::Glob;
pub use crate::handlers::headers::{CacheControl, HeaderRule, RequestHeader};
pub use crate::handlers::redirect::Destination;
pub use crate::handlers::rewrite::Rewrite;
use crate::handlers::rules::Prefix;
use crate::handlers::sites::Host;

/// What is served under some names.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Site {
    /// With any, it answers only at these addresses, which are opened beside the server's own.
    pub listen: Vec<String>,
    /// Where its requests are logged, in place of the server's log.
    pub access_log: Option<AccessLog>,
    rules: BTreeMap<Pattern, Rule>,
    /// While it is being read: whether it has `proxy = "/=URL"`, which is for every request.
    proxies_all: bool,
}

/// The paths that a rule is for. Each sorts after those that it inherits from.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Pattern {
    Prefix(Prefix),
    Glob(Glob),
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
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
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

    /// As [`Site::path`], for every site.
    pub fn path(&mut self, prefix: &str) -> io::Result<&mut Rule> {
        self.common.path(prefix)
    }

    /// Whether HTTPS is on offer.
    pub fn has_tls(&self) -> bool {
        let has_files = self.tls.is_some() || !self.certificates.is_empty();
        has_files || !self.tls_cert.is_empty() || self.acme.is_some()
    }

    /// Whether it says what answers for the names that no site has.
    pub fn has_source(&self) -> bool {
        !self.top().sources().is_empty()
    }

    /// The first name of each site that has one.
    pub fn site_names(&self) -> impl Iterator<Item = String> {
        self.sites.keys().map(|hosts| hosts[0].to_string())
    }
}

impl Site {
    /// The rule for a path and all below it, or for a glob such as `*.php`. That of `/` is for the whole site.
    pub fn path(&mut self, prefix: &str) -> io::Result<&mut Rule> {
        Ok(self.at(prefix.parse()?))
    }

    fn at(&mut self, pattern: Pattern) -> &mut Rule {
        self.rules.entry(pattern).or_default()
    }
}

impl Pattern {
    const ROOT: Pattern = Pattern::Prefix(Prefix::ROOT);

    fn prefix(&self) -> Prefix {
        if let Pattern::Prefix(prefix) = self { prefix.clone() } else { Prefix::ROOT }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Pattern::Prefix(prefix) => prefix.fmt(f),
            Pattern::Glob(glob) => glob.fmt(f),
        }
    }
}

impl FromStr for Pattern {
    type Err = io::Error;

    fn from_str(typed: &str) -> io::Result<Self> {
        if Glob::is_one(typed) {
            typed.parse().map(Pattern::Glob)
        } else {
            typed.parse().map(Pattern::Prefix)
        }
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
