//! From a [`Config`] to a [`Model`]: how each site and path inherits, and what cannot be meant.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::{io, iter, mem};

use http::StatusCode;

use super::model::{self, Model, Route, Source};
use super::{Config, Rule, Settings, Site, TlsFiles, parsers};
use crate::conn::upstream;
use crate::error::{context, invalid};
use crate::handlers::rate::Rate;
use crate::handlers::rules::{self, Prefix};

/// The routes of one site, as far as they have been made.
#[derive(Default)]
struct Routes {
    all: Vec<Route>,
    by_key: HashMap<String, usize>,
}

impl Config {
    /// With `has_handler`, a program's handler answers wherever no setting says what does.
    pub(crate) fn resolve(mut self, has_handler: bool) -> io::Result<Model> {
        let (mut common, named) = (mem::take(&mut self.common), mem::take(&mut self.sites));
        let mut top = self.top();
        common.rules.remove(&Prefix::default()).inspect(|rule| rule.lay_over(&mut top));
        let is_bare =
            (named.is_empty() && common.rules.is_empty() && self.trusted_proxy.is_empty())
                && Settings { allow_http: false, ..top.clone() } == Config::default().top();

        let (mut sites, mut seen) = (Vec::new(), HashSet::new());
        if has_handler || !top.sources().is_empty() || (named.is_empty() && common.serves()) {
            let routes = Routes::of("default", &top, [&common, &Site::default()])?;
            sites.push(model::Site { hosts: Vec::new(), routes });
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
            let routes = Routes::of(&name, &top, [&common, own])?;
            sites.push(model::Site { hosts: hosts.clone(), routes });
        }
        if sites.is_empty() {
            return Err(invalid("there is nothing to serve (set dir or proxy, or add a site)"));
        }
        let (certificates, real_ip_header) = (self.all_certificates()?, self.header_of_proxies()?);
        Ok(Model { config: self, certificates, real_ip_header, sites, is_bare })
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

impl Site {
    fn serves(&self) -> bool {
        self.rules.values().any(Rule::has_source)
    }
}

/// The keys that say where responses come from, of those that are on. Of two, the later answers.
fn sources(are_on: [bool; 4]) -> Vec<&'static str> {
    let all = iter::zip(["dir", "proxy", "redirect", "deny"], are_on);
    all.filter(|&(_, is_on)| is_on).map(|(name, _)| name).collect()
}

impl Rule {
    pub(super) fn sources(&self) -> Vec<&'static str> {
        sources([
            self.root.as_ref().is_some_and(|root| !root.as_os_str().is_empty()),
            self.proxy.as_ref().is_some_and(|backends| !backends.is_empty()),
            self.redirect.as_ref().is_some_and(Option::is_some),
            self.deny == Some(true),
        ])
    }

    pub(super) fn has_source(&self) -> bool {
        !self.sources().is_empty()
    }

    pub(super) fn take_source(&mut self, other: Rule) {
        (self.root, self.proxy) = (other.root, other.proxy);
        (self.redirect, self.deny) = (other.redirect, other.deny);
    }
}

impl Settings {
    fn sources(&self) -> Vec<&'static str> {
        let has_folder = !self.root.as_os_str().is_empty();
        sources([has_folder, !self.proxy.is_empty(), self.redirect.is_some(), self.deny])
    }

    pub(super) fn forget_source(&mut self) {
        (self.root, self.proxy, self.redirect, self.deny) = Default::default();
    }

    /// Checks the text that a program may have set, and puts it in the form that is compared with.
    fn normalize(&mut self) -> io::Result<()> {
        self.index.iter().try_for_each(|name| parsers::index_name(name))?;
        self.charset.as_deref().map(parsers::charset_name).transpose()?;
        self.cors = self.cors.iter().map(|it| parsers::origin(it)).collect::<Result<_, _>>()?;
        Ok(())
    }

    /// A redirect takes the place of `prefix`.
    fn source(&self, prefix: &Prefix) -> Source {
        match &self.redirect {
            _ if self.deny => Source::Status(StatusCode::FORBIDDEN),
            Some(destination) => Source::Redirect(prefix.clone(), destination.clone()),
            None if !self.proxy.is_empty() => Source::Backends(upstream::Settings {
                backends: self.proxy.clone(),
                ca: self.proxy_ca.clone(),
                connect_timeout: self.proxy_connect_timeout,
                timeout: self.proxy_timeout,
                buffer: self.buffer,
                spool_dir: self.spool_dir.clone(),
                spool_bytes: self.spool_size,
            }),
            None if !self.root.as_os_str().is_empty() => Source::Files(self.root.clone()),
            None => Source::Handler,
        }
    }
}

impl Routes {
    /// `layers` are the paths of every site, and then the site's own.
    fn of(name: &str, top: &Settings, layers: [&Site; 2]) -> io::Result<Vec<Route>> {
        let (root, mut routes) = (Prefix::default(), Routes::default());
        let prefixes = layers.iter().flat_map(|site| site.rules.keys()).chain([&root]);
        let made = BTreeSet::from_iter(prefixes).into_iter().try_for_each(|prefix| {
            routes.add(name, top, prefix, layers.map(|site| site.rules.get(prefix)))
        });
        made.and_then(|()| routes.check())
            .map_err(|it| context(format_args!("site {name}"), it))?;
        let classes: Vec<_> = {
            let (mut first, each) = (HashMap::new(), routes.all.iter().enumerate());
            each.map(|(index, route)| *first.entry(route.access()).or_insert(index)).collect()
        };
        iter::zip(&mut routes.all, classes).for_each(|(route, class)| route.class = class);
        Ok(routes.all)
    }

    /// The route for `key`, or for the nearest folder above it.
    fn covering(&self, key: &str) -> Option<&Route> {
        let mut upwards = iter::successors(Some(key), |key| Some(key.rsplit_once('/')?.0));
        upwards.find_map(|key| self.by_key.get(key)).map(|&index| &self.all[index])
    }

    /// A path has the settings of the path around it, with its own laid over them.
    fn add(
        &mut self,
        site: &str,
        top: &Settings,
        prefix: &Prefix,
        layers: [Option<&Rule>; 2],
    ) -> io::Result<()> {
        let says = |test: fn(&Rule) -> bool| layers.into_iter().flatten().any(test);
        let around = self.covering(prefix.key());
        let mut settings = around.map_or(top, |route| &route.settings).clone();
        layers.iter().flatten().for_each(|rule| rule.lay_over(&mut settings));
        settings.normalize()?;

        // The route whose source this one shares.
        let within = around.filter(|_| !says(Rule::has_source));
        let has_own_folder = around.is_some() && says(|own| own.sources().contains(&"dir"));
        if has_own_folder && !says(|own| own.base_path.is_some()) {
            settings.base_path = prefix.to_string();
        }
        let in_folder = within.and_then(|outer| prefix.below(&outer.base)).unwrap_or_default();
        settings.cache_control.iter_mut().for_each(|rule| rule.keep_under(in_folder));
        let app = match within.filter(|_| !says(|own| own.spa == Some(true))) {
            // The app's page is the outer route's file, so a path that lacks its password has no app.
            Some(Route { app, settings: Settings { htpasswd, .. }, .. }) => {
                app.clone().filter(|_| htpasswd.is_none() || *htpasswd == settings.htpasswd)
            }
            None => Some(in_folder.into()),
        };
        let source = settings.source(match within {
            Some(Route { source: Source::Redirect(from, _), .. }) => from,
            _ => prefix,
        });
        let rate = settings.rate_limit.map(|(count, time)| {
            // Each table that sets a rate has an allowance of its own.
            let name = match layers.map(|own| own.is_some_and(|own| own.rate_limit.is_some())) {
                [_, true] => format!("{site} {prefix}"),
                [true, _] => prefix.to_string(),
                _ => around.and_then(|it| Some(it.rate.as_ref()?.name.clone())).unwrap_or_default(),
            };
            Rate { interval: time / count.get(), burst: settings.rate_burst.unwrap_or(count), name }
        });
        let (base, app) = (parsers::base_key(&settings.base_path)?, app.filter(|_| settings.spa));
        let route = Route { prefix: prefix.clone(), source, settings, base, app, rate, class: 0 };
        warn_of_unused(&route, within, says(|own| own.cache_control.iter().flatten().count() > 0));
        self.by_key.insert(prefix.key().into(), self.all.len());
        self.all.push(route);
        Ok(())
    }

    fn check(&self) -> io::Result<()> {
        let mut seen = HashSet::new();
        for route in &self.all {
            let (prefix, key) = (&route.prefix, route.prefix.key());
            let is_index = |name: &String| key.rsplit('/').next() == Some(name);
            let leads_here =
                |to: Prefix| self.covering(to.key()).is_some_and(|it| it.prefix == *prefix);
            let fault = match &route.source {
                Source::Redirect(_, to) if to.local_path().is_some_and(leads_here) => {
                    "redirects to a path below itself, which never ends"
                }
                Source::Redirect(..) => continue,
                _ if !seen.insert(rules::folded(key.as_bytes())) => {
                    "differs from another only in case, which some systems ignore"
                }
                _ if route.settings.index.iter().any(is_index) && self.is_guarded_alone(route) => {
                    "is also served as its folder, so guard that instead"
                }
                _ => continue,
            };
            return Err(invalid(format!("the path {prefix} {fault}")));
        }
        Ok(())
    }

    /// Whether `route` keeps out clients that the route around it lets in.
    fn is_guarded_alone(&self, route: &Route) -> bool {
        let around = route.prefix.key().rsplit_once('/').and_then(|(key, _)| self.covering(key));
        around.filter(|around| around.has_files()).is_some_and(|around| {
            let (own, outer) = (&route.settings.htpasswd, &around.settings.htpasswd);
            (own.is_some() && own != outer) || matches!(route.source, Source::Status(_))
        })
    }
}

/// `within` is the route whose source the path shares, if it has none of its own.
fn warn_of_unused(route: &Route, within: Option<&Route>, sets_cache_control: bool) {
    let prefix = &route.prefix;
    if let ([unused, .., used], None) = (&route.settings.sources()[..], within) {
        tracing::warn!("{used} answers for {prefix}, so {unused} is not used there");
    }
    if sets_cache_control && !prefix.key().is_empty() && matches!(route.source, Source::Backends(_))
    {
        tracing::warn!(
            "cache-control is for files, so {prefix} needs header = 'Cache-Control: ...'"
        );
    }
    if let Some(outer) = within.filter(|outer| outer.has_files())
        && let Ok(base) = outer.settings.base_path.parse::<Prefix>()
        && prefix.below(base.key()).or(base.below(prefix.key())).is_none()
    {
        tracing::warn!(
            "no file is under {prefix}, since the folder is at {base} (try {base}{prefix})"
        );
    }
}
