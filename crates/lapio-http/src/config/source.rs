//! The settings that say where responses come from, of which one answers.

use std::iter;

use http::StatusCode;

use super::model::Source;
use super::{Rule, Settings};
use crate::conn::upstream;
use crate::handlers::rules::Prefix;

/// The keys that are on. Of two, the later answers.
fn keys(are_on: [bool; 6]) -> Vec<&'static str> {
    let all = iter::zip(["dir", "proxy", "file", "respond", "redirect", "deny"], are_on);
    all.filter(|&(_, is_on)| is_on).map(|(name, _)| name).collect()
}

/// One of `sources` that would go unused, and the one that answers. A folder and a backend go together.
pub fn rivals(sources: &[&'static str]) -> Option<[&'static str; 2]> {
    match *sources {
        ["dir", "proxy"] | [_] | [] => None,
        [unused, .., used] => Some([unused, used]),
    }
}

impl Rule {
    pub(super) fn sources(&self) -> Vec<&'static str> {
        keys([
            self.root.as_ref().is_some_and(|root| !root.as_os_str().is_empty()),
            self.proxy.as_ref().is_some_and(|backends| !backends.is_empty()),
            self.file.as_ref().is_some_and(Option::is_some),
            self.respond.as_ref().is_some_and(Option::is_some),
            self.redirect.as_ref().is_some_and(Option::is_some),
            self.deny == Some(true),
        ])
    }

    pub(super) fn has_source(&self) -> bool {
        !self.sources().is_empty()
    }

    pub(super) fn take_source(&mut self, other: Rule) {
        Rule {
            root: self.root,
            proxy: self.proxy,
            file: self.file,
            respond: self.respond,
            redirect: self.redirect,
            deny: self.deny,
            ..
        } = other;
    }
}

impl Settings {
    pub(super) fn sources(&self) -> Vec<&'static str> {
        let Settings { proxy, file, respond, redirect, deny, .. } = self;
        keys([
            self.has_folder(),
            !proxy.is_empty(),
            file.is_some(),
            respond.is_some(),
            redirect.is_some(),
            *deny,
        ])
    }

    pub(super) fn has_folder(&self) -> bool {
        !self.root.as_os_str().is_empty()
    }

    pub(super) fn forget_source(&mut self) {
        (self.root, self.proxy, self.file, self.respond, self.redirect, self.deny) =
            Default::default();
    }

    pub(crate) fn runs_php(&self) -> bool {
        !self.php.is_empty() && self.has_folder() && self.proxy.is_empty()
    }

    /// `mount` is the path that the source was set for.
    pub(super) fn source(&self, mount: &Prefix) -> Source {
        match self {
            Settings { deny: true, .. } => Source::Status(StatusCode::FORBIDDEN),
            Settings { redirect: Some(to), .. } => Source::Redirect(mount.clone(), to.clone()),
            Settings { respond: Some(answer), .. } => Source::Fixed(answer.clone()),
            Settings { file: Some(path), .. } => Source::File(path.clone()),
            _ if !self.proxy.is_empty() => Source::Backends(self.backends()),
            _ if self.runs_php() => Source::Backends(upstream::Settings {
                backends: self.php.iter().map(upstream::Address::for_fastcgi).collect(),
                health_check: None,
                ..self.backends()
            }),
            _ if self.has_folder() => Source::Files,
            _ => Source::Handler,
        }
    }

    /// The service that is asked whether to let a request in, as a backend.
    pub(crate) fn auth_backend(&self) -> Option<upstream::Settings> {
        let backends = vec![self.forward_auth.as_ref()?.backend.clone()];
        Some(upstream::Settings { backends, ..self.connections() })
    }

    fn backends(&self) -> upstream::Settings {
        upstream::Settings {
            backends: self.proxy.clone(),
            balance: self.balance,
            health_check: self.health_check.clone().map(|it| (it, self.health_interval)),
            buffer: self.buffer,
            spool_dir: self.spool_dir.clone(),
            spool_bytes: self.spool_size,
            ..self.connections()
        }
    }

    fn connections(&self) -> upstream::Settings {
        upstream::Settings {
            ca: self.proxy_ca.clone(),
            connect_timeout: self.proxy_connect_timeout,
            timeout: self.proxy_timeout,
            ..upstream::Settings::default()
        }
    }
}
