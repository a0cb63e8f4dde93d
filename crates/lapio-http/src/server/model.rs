//! Everything that a web server is to do. Flags, the configuration file and [`Config`] all fill this.

use std::collections::HashSet;
use std::io;
use std::path::PathBuf;

use super::acme;
use super::config::{Config, HttpConfig, TlsFiles};
use crate::conn::{Admission, upstream};
use crate::error::{context, invalid};
use crate::handlers::custom_errors::ErrorPage;
use crate::handlers::rate::Rate;
use crate::handlers::redirect::Destination;
use crate::handlers::rules::{self, Prefix};
use crate::handlers::sites::Host;
use crate::message::syntax::is_token;

/// A whole server.
#[derive(Clone, Debug, Default)]
pub struct Model {
    /// The log and the limits, and a first certificate.
    pub http: HttpConfig,
    /// More certificates. A client gets the one that has the name it asks for.
    pub certificates: Vec<TlsFiles>,
    /// Certificates for the names that those leave out.
    pub acme: Option<acme::Settings>,
    /// Which proxies are trusted, and how many connections a client may have.
    pub admission: Admission,
    /// The header in which a trusted proxy names its client.
    pub real_ip_header: Option<String>,
    /// Whether the metrics have the time that responses take, which costs two readings of the clock.
    pub is_timed: bool,
    /// Files that are never served, besides keys, password files and the log.
    pub secrets: Vec<PathBuf>,
    /// Memory for compressed copies of files, for all loops together.
    pub compress_cache_bytes: Option<usize>,
    /// The sites, in any order.
    pub sites: Vec<Site>,
}

/// What is served under some names.
#[derive(Clone, Debug)]
pub struct Site {
    /// With none, it answers for every name that no other site has.
    pub hosts: Vec<Host>,
    /// The first is for the whole site. A request gets the one with the longest prefix, and that alone.
    pub rules: Vec<Rule>,
}

/// What is served at a path, and below it.
#[derive(Clone, Debug)]
pub struct Rule {
    /// The path.
    pub prefix: Prefix,
    /// Where responses come from.
    pub source: Source,
    /// The folder and its settings. Its headers, origins and passwords apply to any source. Its
    /// certificate, log and limits are not used.
    pub config: Config,
    /// The key, under the folder, of the one whose index is the single-page app.
    pub spa_folder: String,
    /// The last that has a status wins.
    pub error_pages: Vec<ErrorPage>,
    /// How fast each client may ask.
    pub rate: Option<Rate>,
    /// Whether plain HTTP is served, where there is a certificate.
    pub allows_http: bool,
    /// Whether responses that gain by it are compressed.
    pub compress: bool,
}

/// Where a rule's responses come from.
#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    /// The rule's folder.
    Files,
    /// Other servers, which take bodies of up to this many bytes.
    Backends(upstream::Settings, u64),
    /// Another URL, which takes the place of this prefix.
    Redirect(Prefix, Destination),
    /// Nowhere: every request gets this status.
    Status(http::StatusCode),
}

impl Model {
    /// Checks the settings, and puts them in the one form that the server compares with.
    pub(super) fn normalized(mut self) -> io::Result<Self> {
        if let Some(name) = &mut self.real_ip_header {
            *name = name.trim().to_ascii_lowercase();
            if !is_token(name.as_bytes()) {
                return Err(invalid(format!("{name:?} is not a header name such as X-Real-IP")));
            }
        }
        let mut seen = HashSet::new();
        if let Some(host) =
            self.sites.iter().flat_map(|site| &site.hosts).find(|it| !seen.insert(*it))
        {
            return Err(invalid(format!("two sites have the name {host}")));
        }
        for site in &mut self.sites {
            site.rules = site.rules.drain(..).map(Rule::normalized).collect::<Result<_, _>>()?;
            site.check().map_err(|error| context(format_args!("site {}", site.name()), error))?;
        }
        Ok(self)
    }

    pub(super) fn all_certificates(&self) -> impl Iterator<Item = &TlsFiles> {
        self.http.tls.iter().chain(&self.certificates)
    }

    /// Whether HTTPS is on offer.
    pub fn has_tls(&self) -> bool {
        self.all_certificates().next().is_some() || self.acme.is_some()
    }
}

impl From<Config> for Model {
    fn from(config: Config) -> Self {
        let Config { tls, access_log, log_format, limits, .. } = config.clone();
        let sites = vec![Site { hosts: Vec::new(), rules: vec![Rule::new(Source::Files, config)] }];
        Model {
            http: HttpConfig { tls, access_log, log_format, limits },
            sites,
            ..Model::default()
        }
    }
}

impl Site {
    /// What the log and the metrics call it.
    pub fn name(&self) -> String {
        self.hosts.first().map_or("default".into(), Host::to_string)
    }

    /// The index of the first rule that is like this one. Redirects may be thousands, and each is
    /// taken to be like no other.
    pub(super) fn class_of(&self, index: usize) -> usize {
        let rule = &self.rules[index];
        let earlier =
            if let Source::Redirect(..) = rule.source { &[] } else { &self.rules[..index] };
        earlier.iter().position(|other| other.is_like(rule)).unwrap_or(index)
    }

    fn check(&self) -> io::Result<()> {
        let mut seen = HashSet::new();
        for rule in &self.rules {
            let (prefix, key) = (&rule.prefix, rule.prefix.key());
            let is_index = |name: &String| key.rsplit('/').next() == Some(name);
            let fault = match &rule.source {
                Source::Redirect(_, to)
                    if to.local_path().and_then(|to| self.rule_for(&to)) == Some(prefix) =>
                {
                    "redirects to a path below itself, which never ends"
                }
                Source::Redirect(..) => continue,
                _ if !seen.insert(rules::folded(key.as_bytes())) => {
                    "differs from another only in case, which some systems ignore"
                }
                _ if rule.config.index.iter().any(is_index) && self.is_guarded_alone(rule) => {
                    "is also served as its folder, so guard that instead"
                }
                _ => continue,
            };
            return Err(invalid(format!("the path {prefix} {fault}")));
        }
        Ok(())
    }

    fn rule_for(&self, path: &Prefix) -> Option<&Prefix> {
        self.rules.iter().map(|rule| &rule.prefix).filter(|it| path.below(it).is_some()).max()
    }

    /// Whether `rule` keeps out clients that the rule around it lets in.
    fn is_guarded_alone(&self, rule: &Rule) -> bool {
        let around = self
            .rules
            .iter()
            .filter(|it| rule.prefix.below(&it.prefix).is_some_and(|rest| !rest.is_empty()));
        around.max_by_key(|it| &it.prefix).is_some_and(|around| {
            let has_own_password =
                rule.config.htpasswd.is_some() && rule.config.htpasswd != around.config.htpasswd;
            around.source == Source::Files
                && (has_own_password || matches!(rule.source, Source::Status(_)))
        })
    }
}

impl Rule {
    /// A rule for the whole of a site.
    pub fn new(source: Source, config: Config) -> Self {
        let (prefix, spa_folder, error_pages) = Default::default();
        Rule {
            prefix,
            source,
            config,
            spa_folder,
            error_pages,
            rate: None,
            allows_http: false,
            compress: false,
        }
    }

    /// Checks the settings, and puts them in the one form that the server compares with.
    pub fn normalized(self) -> io::Result<Self> {
        Ok(Rule { config: self.config.normalized()?, ..self })
    }

    /// Whether the two let the same clients at the same things.
    fn is_like(&self, other: &Rule) -> bool {
        fn access(rule: &Rule) -> impl PartialEq {
            let Config { root, base_path, htpasswd, list, dotfiles, external_symlinks, .. } =
                &rule.config;
            let switches = [list, dotfiles, external_symlinks, &rule.allows_http];
            (&rule.source, &rule.rate, root, base_path, htpasswd, switches)
        }
        access(self) == access(other)
    }
}
