//! From a [`Config`] to a [`Model`]: which sites there are, and what cannot be meant for a whole server.

use std::collections::HashSet;
use std::{io, mem};

use super::model::{self, Model, Route, Source};
use super::{Config, Pattern, Rule, Settings, Site, TlsFiles, parsers, routes};
use crate::error::invalid;

impl Config {
    /// With `has_handler`, a program's handler answers wherever no setting says what does.
    pub(crate) fn resolve(mut self, has_handler: bool) -> io::Result<Model> {
        let (mut common, named) = (mem::take(&mut self.common), mem::take(&mut self.sites));
        let mut top = self.top();
        common.rules.remove(&Pattern::ROOT).inspect(|rule| rule.lay_over(&mut top));
        let is_bare =
            (named.is_empty() && common.rules.is_empty() && self.trusted_proxy.is_empty())
                && Settings { allow_http: false, ..top.clone() } == Config::default().top();

        let (mut sites, mut seen) = (Vec::new(), HashSet::new());
        if has_handler || !top.sources().is_empty() || (named.is_empty() && common.serves()) {
            let routes = routes::of("default", &top, [&common, &Site::default()])?;
            sites.push(model::Site { routes, ..model::Site::default() });
        }
        top.forget_source();
        for (hosts, own) in &named {
            if let Some(host) = hosts.iter().find(|host| !seen.insert(*host)) {
                return Err(invalid(format!("two sites have the name {host}")));
            }
            let name = hosts[0].to_string();
            if !(has_handler || own.serves() || common.serves()) {
                let advice = "give it dir, proxy or redirect";
                return Err(invalid(format!("site {name} has nothing to serve ({advice})")));
            }
            let routes = routes::of(&name, &top, [&common, own])?;
            let (addresses, access_log) = (own.addresses()?, own.access_log.clone());
            sites.push(model::Site { hosts: hosts.clone(), addresses, access_log, routes });
        }
        if sites.is_empty() {
            return Err(invalid("there is nothing to serve (set dir or proxy, or add a site)"));
        }
        let (own, shared): (Vec<_>, Vec<_>) = sites.iter().partition(|it| !it.addresses.is_empty());
        if let ([_, ..], [site, ..], []) = (&own[..], &shared[..], &self.listen[..]) {
            tracing::warn!(
                "site {} has no address, unless one is passed in (set listen)",
                site.name()
            );
        }
        let (certificates, real_ip_header) = (self.all_certificates()?, self.header_of_proxies()?);
        let model = Model { config: self, certificates, real_ip_header, sites, is_bare };
        if !model.config.has_tls() && model.routes().any(|it| it.settings.tls_client_ca.is_some()) {
            return Err(invalid("--tls-client-ca needs HTTPS (set --tls-cert, or --acme)"));
        }
        check_features(&model).map(|()| model)
    }

    fn all_certificates(&self) -> io::Result<Vec<TlsFiles>> {
        let Config { acme, acme_server, acme_email, acme_ca, .. } = self;
        if acme.is_none() && (acme_server.is_some() || acme_email.is_some() || acme_ca.is_some()) {
            return Err(invalid("--acme-server, --acme-email and --acme-ca need --acme DIR"));
        } else if self.tls_cert.len() != self.tls_key.len() {
            return Err(invalid("each --tls-cert needs its --tls-key, in the same order"));
        }
        let pairs = self.tls_cert.iter().zip(&self.tls_key).map(|(it, key)| TlsFiles::new(it, key));
        Ok(self.tls.iter().cloned().chain(pairs).chain(self.certificates.clone()).collect())
    }

    fn header_of_proxies(&self) -> io::Result<Option<String>> {
        if self.trusted_proxy.is_empty() && (self.proxy_protocol || self.real_ip_header.is_some()) {
            return Err(invalid("--proxy-protocol and --real-ip-header need --trusted-proxy"));
        }
        // A proxy that passes on bytes cannot remove a header that its client made up.
        let usual = (!self.proxy_protocol).then_some("X-Forwarded-For");
        self.real_ip_header.as_deref().or(usual).map(parsers::real_ip_header).transpose()
    }
}

fn check_features(model: &Model) -> io::Result<()> {
    let any = |test: fn(&Route) -> bool| model.routes().any(test);
    let has_backend =
        |it: &Route| matches!(it.source, Source::Backends(_)) || it.settings.forward_auth.is_some();
    let features = [
        ("acme", cfg!(feature = "acme"), model.config.acme.is_some()),
        ("compress", cfg!(feature = "compress"), any(|it| it.settings.compress)),
        ("files", cfg!(feature = "files"), any(|it| it.folder().is_some())),
        ("proxy", cfg!(feature = "proxy"), any(has_backend)),
        ("tls", cfg!(feature = "tls"), model.config.has_tls()),
    ];
    match features.iter().find(|&&(_, is_built, is_used)| is_used && !is_built) {
        Some((name, ..)) => {
            Err(invalid(format!("these settings need the feature `{name}` of lapio-http")))
        }
        None => Ok(()),
    }
}

impl Site {
    fn serves(&self) -> bool {
        self.rules.values().any(Rule::has_source)
    }
}
