//! A [`Config`] that has been checked, in which each rule has all that it inherits.

use std::path::PathBuf;

use http::StatusCode;

use super::{Config, Settings, TlsFiles};
use crate::conn::upstream;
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

pub struct Site {
    /// With none, it answers for every name that no other site has.
    pub hosts: Vec<Host>,
    /// The first is for the whole site. A request gets the one with the longest prefix, and that alone.
    pub routes: Vec<Route>,
}

/// What is served at a path, and below it.
pub struct Route {
    pub prefix: Prefix,
    pub source: Source,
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
    Files(PathBuf),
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
    pub fn has_files(&self) -> bool {
        matches!(self.source, Source::Files(_))
    }

    pub fn is_redirect(&self) -> bool {
        matches!(self.source, Source::Redirect(..))
    }

    /// All that decides which clients it lets at which things.
    pub(super) fn access(&self) -> impl Eq + std::hash::Hash {
        let Settings { htpasswd, list, dotfiles, external_symlinks, allow_http, .. } =
            &self.settings;
        let switches = [list, dotfiles, external_symlinks, allow_http];
        (&self.source, &self.rate, &self.base, htpasswd, self.settings.max_body, switches)
    }
}
