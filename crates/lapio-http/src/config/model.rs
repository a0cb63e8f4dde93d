//! A [`Config`] that has been checked, in which each rule has all that it inherits.

use std::hash::Hash;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use http::StatusCode;

use super::{AccessLog, Config, Fixed, Settings, TlsFiles};
use crate::conn::upstream;
use crate::handlers::glob::Glob;
use crate::handlers::rate::Rate;
use crate::handlers::redirect::Destination;
use crate::handlers::rules::Prefix;
use crate::handlers::sites::Host;

pub struct Model {
    /// For what concerns the whole server.
    pub config: Config,
    pub certificates: Vec<TlsFiles>,
    /// In lower case.
    pub real_ip_header: Option<String>,
    pub sites: Vec<Site>,
    /// Whether a program's handler answers everything, with no setting to apply around it.
    pub is_bare: bool,
}

#[derive(Default)]
pub struct Site {
    /// With none, it answers for every name that no other site has.
    pub hosts: Vec<Host>,
    /// With any, it answers there alone.
    pub addresses: Vec<SocketAddr>,
    pub access_log: Option<AccessLog>,
    /// The first is for the whole site. Those with a glob are last, the longest glob last of all.
    pub routes: Vec<Route>,
}

/// What is served at a path, and below it.
pub struct Route {
    pub prefix: Prefix,
    /// With one, it is for those paths under the prefix that match.
    pub glob: Option<Glob>,
    pub source: Source,
    /// The path that its source was set for, which `strip-prefix` takes off.
    pub mount: Prefix,
    pub settings: Settings,
    /// The key of the base path.
    pub base: String,
    /// The key, under the folder, of the one whose index is the single-page app. `None` if there is no app.
    pub app: Option<String>,
    pub rate: Option<Rate>,
    /// Routes of one class let the same clients at the same things.
    pub class: usize,
}

/// Where a route's responses come from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    /// Its folder.
    Files,
    File(PathBuf),
    Fixed(Fixed),
    /// For what is not in its folder, if it has one.
    Backends(upstream::Settings),
    /// Another URL, which takes the place of this prefix.
    Redirect(Prefix, Destination),
    /// Nowhere: every request gets this status.
    Status(StatusCode),
    /// The program's own handler. Without one, every request gets 404.
    Handler,
}

impl Model {
    pub fn routes(&self) -> impl Iterator<Item = &Route> {
        self.sites.iter().flat_map(|site| &site.routes)
    }
}

impl Site {
    /// What the log and the metrics call it.
    pub fn name(&self) -> String {
        self.hosts.first().map_or("default".into(), Host::to_string)
    }
}

impl Route {
    /// Where its files are, if it has any.
    pub fn folder(&self) -> Option<&Path> {
        match &self.source {
            Source::Files | Source::Backends(_) => {
                self.settings.has_folder().then_some(&*self.settings.root)
            }
            Source::File(path) => {
                path.parent().filter(|it| *it != Path::new("")).or(Some(Path::new(".")))
            }
            _ => None,
        }
    }

    /// Whether it keeps anybody out.
    pub fn is_guard(&self) -> bool {
        self.settings.is_guarded() || matches!(self.source, Source::Status(_))
    }

    /// All that decides which clients it lets at which things.
    pub(super) fn access(&self) -> impl Eq + Hash {
        let Settings { list, dotfiles, external_symlinks, allow_http, max_body, .. } =
            &self.settings;
        let (switches, stripped) =
            ([list, dotfiles, external_symlinks, allow_http], self.stripped());
        (
            &self.source,
            self.folder(),
            &self.base,
            stripped,
            &self.rate,
            self.settings.guards(),
            max_body,
            switches,
        )
    }

    /// What is taken off the path before a backend gets it.
    pub fn stripped(&self) -> Option<&Prefix> {
        Some(&self.mount).filter(|mount| self.settings.strip_prefix && !mount.key().is_empty())
    }
}

impl Settings {
    /// All that says who gets in.
    pub(crate) fn guards(&self) -> impl Eq + Hash {
        (&self.htpasswd, &self.tls_client_ca, &self.allow, &self.forward_auth, self.internal)
    }

    pub(crate) fn is_guarded(&self) -> bool {
        self.htpasswd.is_some()
            || self.tls_client_ca.is_some()
            || !self.allow.is_empty()
            || self.forward_auth.is_some()
            || self.internal
    }
}
