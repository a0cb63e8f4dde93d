//! What a request passes through, and in which order. Each loop builds it for itself.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use http::StatusCode;

use super::answer::Answer;
use super::folders::Files;
use super::opened::Opened;
use super::transport::Shared;
use crate::clients::Trusted;
use crate::config::model::{Route, Source};
use crate::conn::upstream::{self, Backends, Upstream};
use crate::counters::{Counters, SiteCounters};
use crate::handlers::Erased;
use crate::handlers::allow::Allow;
use crate::handlers::auth::{self, Auth, Gate};
use crate::handlers::compress::Compress;
use crate::handlers::cors::Cors;
use crate::handlers::custom_errors::CustomErrors;
use crate::handlers::forward_auth::{ForwardAuth, Service};
use crate::handlers::headers::{self, AddHeaders};
use crate::handlers::path::{self, Key};
use crate::handlers::proofs::ShowProof;
use crate::handlers::proxy::Proxy;
use crate::handlers::rate::RateLimit;
use crate::handlers::real_address::RealAddress;
use crate::handlers::redirect::{Redirect, ToHttps};
use crate::handlers::relay::{Changes, Relay};
use crate::handlers::rewrite::Rewrites;
use crate::handlers::rules::{self, Rules};
use crate::handlers::sites::{self, Sites};

/// The order, from the outside in. A request goes down this list until one answers it, and the
/// response goes back up.
pub type Pipeline = RealAddress<ShowProof<Sites<Rules<Steps>>>>;
type Steps = Cors<AddHeaders<CustomErrors<Guards<Rewrites<Compress<Answer>>>>>>;
type Guards<H> = Allow<ToHttps<RateLimit<Auth<ForwardAuth<H>>>>>;

/// What a loop keeps from one pipeline to the next.
pub struct Builder {
    shared: Arc<Shared>,
    own: Option<Rc<dyn Erased>>,
    counters: Arc<Counters>,
    sites: HashMap<String, Rc<SiteCounters>>,
}

/// What the rules of one pipeline share, by the address of what all loops share.
#[derive(Default)]
struct Parts {
    gates: HashMap<usize, Rc<Gate>>,
    upstreams: HashMap<*const Backends, Rc<Upstream>>,
    /// Whether the site that is being built has an internal path.
    has_internal: bool,
    /// The headers that name a user to each backend, on any route. `None` is the program's own handler.
    vouched: HashMap<Option<upstream::Address>, BTreeSet<String>>,
}

impl Parts {
    fn upstream(&mut self, opened: &Opened, settings: &upstream::Settings) -> Rc<Upstream> {
        let backends = opened.backends.get(settings);
        let upstream = self.upstreams.entry(Arc::as_ptr(&backends));
        upstream.or_insert_with(|| Upstream::new(backends).into()).clone()
    }
}

impl Builder {
    pub fn new(shared: Arc<Shared>, own: Option<Rc<dyn Erased>>) -> Self {
        Builder { counters: shared.metrics.register(None), shared, own, sites: HashMap::new() }
    }

    pub fn pipeline(&mut self, opened: &Opened) -> Pipeline {
        let (model, mut parts) = (&opened.model, Parts::default());
        for route in model.routes() {
            // A backend checks these itself, and clients need them on its other paths.
            let is_credential = |name: &&String| {
                ["authorization", "cookie"].iter().any(|it| name.eq_ignore_ascii_case(it))
            };
            for name in
                route.settings.forward_auth_headers.iter().filter(|name| !is_credential(name))
            {
                recipients(route)
                    .for_each(|to| _ = parts.vouched.entry(to).or_default().insert(name.clone()));
            }
        }
        let has_names = model.sites.iter().any(|site| !site.hosts.is_empty());
        let sites = model.sites.iter().enumerate().map(|(site_index, site)| {
            parts.has_internal = site.routes.iter().any(|route| route.settings.internal);
            let files = opened.folders.handlers(site_index, &site.routes, &self.counters);
            let rules =
                site.routes.iter().zip(files).map(|(route, files)| {
                    rule(route, self.steps(opened, route, files, &mut parts))
                });
            let handler = Rules::new(rules.collect(), refusal(opened, &site.routes[0]));
            let counters = has_names.then(|| self.site_counters(site.name()));
            (
                &site.hosts[..],
                sites::Site { counters, addresses: site.addresses[..].into(), handler },
            )
        });
        let inner = Sites::new(sites, model.config.shared_addresses());
        let proofs = model.config.acme.as_ref().map(|_| self.shared.certificates.proofs.clone());
        let (trusted, header) =
            (Trusted::new(&model.config.trusted_proxy), model.real_ip_header.clone());
        RealAddress { trusted, header, inner: ShowProof { proofs, inner } }
    }

    fn steps(
        &self,
        opened: &Opened,
        route: &Route,
        files: Option<Files>,
        parts: &mut Parts,
    ) -> Steps {
        let settings = &route.settings;
        let inner = self.answer(opened, route, files, parts);
        let takes_any_method =
            matches!(inner, Answer::Backends(..) | Answer::Php(..) | Answer::Own(_));
        let inner = Compress::new(opened.compressed.clone().filter(|_| settings.compress), inner);
        let inner = Rewrites { all: settings.rewrites[..].into(), inner };
        let inner = custom_errors(opened, route, self.guards(opened, route, parts, inner));
        let inner = AddHeaders::new(&settings.headers, &settings.hidden_headers, inner);
        Cors { origins: settings.cors.clone(), takes_any_method, inner }
    }

    fn guards<H>(&self, opened: &Opened, route: &Route, parts: &mut Parts, inner: H) -> Guards<H> {
        let settings = &route.settings;
        let service = settings.forward_auth.as_ref().zip(settings.auth_backend()).map(
            |(service, backend)| {
                let inner =
                    Relay { changes: Changes::default(), inner: parts.upstream(opened, &backend) };
                Service {
                    target: service.target.clone(),
                    backend: Box::new(Proxy { body_bytes: 0, inner }),
                }
            },
        );
        let vouched = &settings.forward_auth_headers;
        let elsewhere = recipients(route).filter_map(|to| parts.vouched.get(&to)).flatten();
        let reserved = BTreeSet::from_iter(elsewhere.chain(vouched)).into_iter().cloned().collect();
        let inner = ForwardAuth { service, vouched: vouched[..].into(), reserved, inner };
        // Only a folder is sure to give nothing away for such a request.
        let is_folder = route.source == Source::Files && settings.rewrites.is_empty();
        let is_exempt = if is_folder { Files::is_open_to_all } else { |_: &_| false };
        let gate = settings.htpasswd.as_ref().map(|path| {
            let users = opened.users.get(path);
            let gate = parts.gates.entry(Arc::as_ptr(&users).addr());
            gate.or_insert_with(|| Gate::new(users).into()).clone()
        });
        let certificate =
            settings.tls_client_ca.as_ref().map(|file| self.shared.certificates.client_check(file));
        let challenge = auth::challenge(&settings.realm);
        let inner = Auth { certificate, gate, challenge, is_exempt, inner };
        let allowances = route.rate.as_ref().map(|rate| opened.allowances.get(rate));
        let inner = RateLimit { allowances, counters: self.counters.clone(), inner };
        let is_required =
            opened.model.config.has_tls() && !settings.allow_http && !settings.internal;
        let inner = ToHttps { is_required, is_exempt, inner };
        Allow { networks: settings.allow[..].into(), is_internal: settings.internal, inner }
    }

    fn answer(
        &self,
        opened: &Opened,
        route: &Route,
        files: Option<Files>,
        parts: &mut Parts,
    ) -> Answer {
        let settings = &route.settings;
        let own = |files: Option<Files>| files.expect("the route has a folder");
        match &route.source {
            Source::Files => Answer::Files(own(files)),
            Source::File(file) => {
                let target = format!(
                    "/{}",
                    path::encode(file.file_name().unwrap_or_default().as_encoded_bytes())
                );
                Answer::File(
                    own(files),
                    target.into(),
                    route.glob.is_none().then(|| route.mount.depth()),
                )
            }
            Source::Backends(backends) => {
                let urls = settings.proxy.iter().map(ToString::to_string);
                let changes = Changes {
                    strip: route.stripped().filter(|_| !settings.runs_php()).cloned(),
                    headers: settings.request_headers[..].into(),
                    authorities: urls
                        .filter_map(|url| Some(url.split_once("://")?.1.into()))
                        .collect(),
                    takes_handovers: parts.has_internal,
                };
                let inner = Relay { changes, inner: parts.upstream(opened, backends) };
                let proxy = Proxy { body_bytes: settings.max_body.unwrap_or(u64::MAX), inner };
                match files {
                    Some(files) if settings.runs_php() => Answer::Php(files, proxy),
                    files => Answer::Backends(files, proxy),
                }
            }
            Source::Redirect(from, to) => Answer::Redirect(Redirect::new(from, to.clone())),
            Source::Fixed(fixed) => {
                let mut own = headers::matching(&settings.headers, None).into_iter();
                let own = own.find(|(name, _)| name.eq_ignore_ascii_case("content-type"));
                Answer::Fixed(
                    fixed.clone(),
                    own.map_or("text/plain; charset=utf-8", |it| it.1).into(),
                )
            }
            Source::Status(status) => Answer::Status(*status),
            Source::Handler => {
                self.own.clone().map_or(Answer::Status(StatusCode::NOT_FOUND), Answer::Own)
            }
        }
    }

    fn site_counters(&mut self, name: String) -> Rc<SiteCounters> {
        let new = |name: &String| {
            let counters = self.shared.metrics.register(Some(name));
            Rc::new(SiteCounters { name: name.clone(), counters })
        };
        self.sites.entry(name).or_insert_with_key(new).clone()
    }
}

pub fn rule<H>(route: &Route, handler: H) -> rules::Rule<H> {
    rules::Rule {
        prefix: route.prefix.clone(),
        glob: route.glob.clone(),
        aliases: aliases(route),
        gives_nothing: matches!(route.source, Source::Redirect(..)),
        is_guard: route.is_guard(),
        is_internal: route.settings.internal,
        class: route.class,
        handler,
    }
}

/// Who gets a route's requests with their headers.
fn recipients(route: &Route) -> impl Iterator<Item = Option<upstream::Address>> {
    let backends =
        if let Source::Backends(settings) = &route.source { &settings.backends[..] } else { &[] };
    let own = (route.source == Source::Handler).then_some(None);
    backends.iter().map(|address| Some(address.without_weight())).chain(own)
}

fn custom_errors<H>(opened: &Opened, route: &Route, inner: H) -> CustomErrors<H> {
    let pages = route.settings.error_pages.iter().map(|page| opened.pages.get(page)).collect();
    CustomErrors { pages, home: route.base.clone(), inner }
}

/// A path that gets no rule is refused with the pages and the headers of the whole site.
fn refusal(opened: &Opened, whole: &Route) -> rules::Refusal {
    let pages = custom_errors(opened, whole, ());
    let headers = AddHeaders::new(&whole.settings.headers, &whole.settings.hidden_headers, ());
    Box::new(move |request, status| {
        let mut response = status.into();
        pages.dress(request, &mut response);
        headers.add(request, &mut response);
        response
    })
}

/// A rule may be for one file, which is also served under a clean URL, and compressed beside it.
fn aliases(rule: &Route) -> Vec<Key> {
    let key = rules::folded(rule.prefix.key().as_bytes());
    // A redirect from `/About` to `/about` must not hide the page that it leads to.
    if let Source::Redirect(_, to) = &rule.source
        && to
            .local_path()
            .is_some_and(|to| path::strip_base(&rules::folded(to.key().as_bytes()), &key).is_some())
    {
        return Vec::new();
    }
    let siblings = rules::SIBLINGS.map(|ending| path::join(&[&key, ending]));
    let siblings = siblings.into_iter().filter(|_| path::extension(&key).is_some());
    let clean = key.strip_suffix(b".html").filter(|_| rule.settings.clean_urls).map(Key::from);
    siblings.chain(clean).filter(|_| rule.is_guard()).chain([key.clone()]).collect()
}
