//! How the paths of one site inherit, and what cannot be meant for them.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::{io, iter};

use super::model::{Route, Source};
use super::{Pattern, Rule, Settings, Site, parsers, source};
use crate::error::{context, invalid};
use crate::handlers::glob::Glob;
use crate::handlers::headers;
use crate::handlers::rate::Rate;
use crate::handlers::rules::{self, Prefix};

/// The routes of one site, as far as they have been made.
#[derive(Default)]
struct Routes {
    all: Vec<Route>,
    /// Those that have no glob.
    by_key: HashMap<String, usize>,
}

/// A rule, with the name of its table.
type Layer<'a> = (String, &'a Rule);

/// `sites` are the paths of every site, and then this one's own.
pub fn of(name: &str, top: &Settings, sites: [&Site; 2]) -> io::Result<Vec<Route>> {
    let mut routes = Routes::default();
    (routes.fill(name, top, sites).and_then(|()| routes.check()))
        .map_err(|error| context(format_args!("site {name}"), error))?;
    let classes: Vec<_> = {
        let (mut first, each) = (HashMap::new(), routes.all.iter().enumerate());
        each.map(|(index, route)| *first.entry(route.access()).or_insert(index)).collect()
    };
    iter::zip(&mut routes.all, classes).for_each(|(route, class)| route.class = class);
    Ok(routes.all)
}

impl Routes {
    fn fill(&mut self, name: &str, top: &Settings, sites: [&Site; 2]) -> io::Result<()> {
        let layers = |pattern: &Pattern| -> Vec<Layer> {
            let own = iter::zip(["", name], sites)
                .filter_map(|(name, it)| Some((name, it.rules.get(pattern)?)));
            own.map(|(name, rule)| (format!("{name} {pattern}"), rule)).collect()
        };
        let (root, mut globs) = (Pattern::ROOT, Vec::new());
        for pattern in
            BTreeSet::from_iter(sites.iter().flat_map(|site| site.rules.keys()).chain([&root]))
        {
            match pattern {
                Pattern::Glob(glob) => globs.push((glob, layers(pattern))),
                Pattern::Prefix(prefix) => {
                    let route =
                        inherit(top, self.covering(prefix.key()), prefix, None, &layers(pattern))?;
                    self.by_key.insert(prefix.key().into(), self.all.len());
                    self.all.push(route);
                }
            }
        }
        // A glob is laid over each prefix, so that it keeps the password of wherever it matches.
        let prefixes = 0..self.all.len();
        for (glob, _) in &globs {
            let wider = globs.iter().filter(|(it, _)| it == glob || (it < glob && it.covers(glob)));
            let layers: Vec<_> = wider.flat_map(|(_, layers)| layers.clone()).collect();
            for index in prefixes.clone() {
                let outer = &self.all[index];
                if !matches!(outer.source, Source::Redirect(..) | Source::Status(_)) {
                    self.all.push(inherit(top, Some(outer), &outer.prefix, Some(glob), &layers)?);
                }
            }
        }
        Ok(())
    }

    /// The route for `key`, or for the nearest folder above it.
    fn covering(&self, key: &str) -> Option<&Route> {
        let mut upwards = iter::successors(Some(key), |key| Some(key.rsplit_once('/')?.0));
        upwards.find_map(|key| self.by_key.get(key)).map(|&index| &self.all[index])
    }

    fn check(&self) -> io::Result<()> {
        let mut seen = HashSet::new();
        for route in &self.all {
            let (key, Settings { index, clean_urls, .. }) = (route.prefix.key(), &route.settings);
            let is_index = |name: &String| key.rsplit('/').next() == Some(name);
            let leads_here =
                |to: Prefix| self.covering(to.key()).is_some_and(|it| it.prefix == route.prefix);
            let fault = match (&route.glob, &route.source) {
                (Some(glob), _) => {
                    let has_pages = index.iter().any(|name| glob.picks(name))
                        || (*clean_urls && glob.to_string().contains("htm"));
                    if !(has_pages && is_guarded_alone(route, self.covering(key))) {
                        continue;
                    }
                    "has pages that are also served by other names, so guard their folder instead"
                }
                (_, Source::Redirect(_, to)) if to.local_path().is_some_and(leads_here) => {
                    "redirects to a path below itself, which never ends"
                }
                (_, Source::Redirect(..)) => continue,
                _ if !seen.insert(rules::folded(key.as_bytes())) => {
                    "differs from another only in case, which some systems ignore"
                }
                _ if index.iter().any(is_index)
                    && is_guarded_alone(
                        route,
                        key.rsplit_once('/').and_then(|it| self.covering(it.0)),
                    ) =>
                {
                    "is also served as its folder, so guard that instead"
                }
                _ => continue,
            };
            let path = route.glob.as_ref().map_or(route.prefix.to_string(), Glob::to_string);
            return Err(invalid(format!("the path {path} {fault}")));
        }
        Ok(())
    }
}

/// A path has the settings of the path around it, with its own laid over them.
fn inherit(
    top: &Settings,
    around: Option<&Route>,
    prefix: &Prefix,
    glob: Option<&Glob>,
    layers: &[Layer],
) -> io::Result<Route> {
    let says = |test: fn(&Rule) -> bool| layers.iter().any(|(_, rule)| test(rule));
    let mut settings = around.map_or(top, |route| &route.settings).clone();
    layers.iter().for_each(|(_, rule)| rule.lay_over(&mut settings));
    normalize(&mut settings)?;

    // The route whose source this one shares.
    let within = around.filter(|_| !says(Rule::has_source));
    let own_mount = if glob.is_some() { &Prefix::ROOT } else { prefix };
    let inherits_mount = |_: &&Route| glob.is_some() || !says(|own| own.strip_prefix == Some(true));
    let mount = within.filter(inherits_mount).map_or(own_mount, |outer| &outer.mount).clone();
    let has_own_folder = around.is_some() && says(|own| own.sources().contains(&"dir"));
    if has_own_folder && !says(|own| own.base_path.is_some()) {
        settings.base_path = own_mount.to_string();
    }
    let in_folder = within.and_then(|outer| prefix.below(&outer.base)).unwrap_or_default();
    // What a glob's rule says of its files must not reach the page of an app that it falls back to.
    let is_for_files = glob.is_some() && says(|own| own.cache_control.is_some());
    settings.cache_control.iter_mut().for_each(|rule| rule.keep_under(in_folder));
    let app = match within.filter(|_| !says(|own| own.spa == Some(true))) {
        // The app's page is the outer route's file, so a path that lacks its guards has no app.
        Some(Route { app, settings: outer, .. }) => {
            app.clone().filter(|_| !outer.is_guarded() || outer.guards() == settings.guards())
        }
        None => Some(in_folder.into()),
    };
    let rate = settings.rate_limit.map(|(count, time)| {
        // Each table that sets a rate has an allowance of its own.
        let own = layers.iter().rfind(|(_, rule)| rule.rate_limit.is_some()).map(|(name, _)| name);
        let name = own.or(around.and_then(|it| Some(&it.rate.as_ref()?.name))).cloned();
        let burst = settings.rate_burst.unwrap_or(count);
        Rate { interval: time / count.get(), burst, name: name.unwrap_or_default() }
    });
    let route = Route {
        prefix: prefix.clone(),
        glob: glob.cloned(),
        source: settings.source(&mount),
        mount,
        base: parsers::base_key(&settings.base_path)?,
        app: app.filter(|_| settings.spa && !is_for_files),
        settings,
        rate,
        class: 0,
    };
    if glob.is_none() {
        warn_of_unused(&route, within, says(|own| own.cache_control.iter().flatten().count() > 0));
    }
    Ok(route)
}

/// Checks the text that a program may have set, and puts it in the form that is compared with.
fn normalize(settings: &mut Settings) -> io::Result<()> {
    settings.index.iter().try_for_each(|name| parsers::index_name(name))?;
    settings.charset.as_deref().map(parsers::charset_name).transpose()?;
    settings.health_check.as_deref().map(parsers::health_target).transpose()?;
    parsers::realm(&settings.realm)?;
    for name in settings.hidden_headers.iter_mut().chain(&mut settings.forward_auth_headers) {
        *name = headers::unframed_name(name)?;
    }
    settings.cors.iter_mut().try_for_each(|it| parsers::origin(it).map(|origin| *it = origin))
}

/// Whether `route` keeps clients from files that the route around it gives them.
fn is_guarded_alone(route: &Route, around: Option<&Route>) -> bool {
    around.filter(|around| around.folder().is_some()).is_some_and(|around| {
        let (own, outer) = (&route.settings, &around.settings);
        (own.is_guarded() && own.guards() != outer.guards())
            || matches!(route.source, Source::Status(_))
    })
}

/// `within` is the route whose source the path shares, if it has none of its own.
fn warn_of_unused(route: &Route, within: Option<&Route>, sets_cache_control: bool) {
    let prefix = &route.prefix;
    if let (Some([unused, used]), None) = (source::rivals(&route.settings.sources()), within) {
        tracing::warn!("{used} answers for {prefix}, so {unused} is not used there");
    }
    let is_proxied = matches!(route.source, Source::Backends(_)) && route.folder().is_none();
    if sets_cache_control && !prefix.key().is_empty() && is_proxied {
        tracing::warn!(
            "cache-control is for files, so {prefix} needs header = 'Cache-Control: ...'"
        );
    }
    if let Some(outer) = within.filter(|outer| outer.source == Source::Files)
        && let Ok(base) = outer.settings.base_path.parse::<Prefix>()
        && prefix.below(base.key()).or(base.below(prefix.key())).is_none()
    {
        tracing::warn!(
            "no file is under {prefix}, since the folder is at {base} (try {base}{prefix})"
        );
    }
}
