//! What a request passes through, and in which order. Each loop builds it for itself.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use http::StatusCode;

use super::opened::Opened;
use super::transport::Shared;
use crate::clients::Trusted;
use crate::config::model::{Route, Source};
use crate::conn::upstream::{Backends, Upstream};
use crate::counters::{Counters, SiteCounters};
use crate::handler::Handler;
use crate::handlers::auth::{Auth, Gate};
use crate::handlers::compress::Compress;
use crate::handlers::cors::Cors;
use crate::handlers::custom_errors::CustomErrors;
use crate::handlers::files::Files;
use crate::handlers::headers::AddHeaders;
use crate::handlers::path::{self, Key};
use crate::handlers::proofs::ShowProof;
use crate::handlers::proxy::Proxy;
use crate::handlers::rate::RateLimit;
use crate::handlers::real_address::RealAddress;
use crate::handlers::redirect::{Redirect, ToHttps};
use crate::handlers::rules::{self, Rules};
use crate::handlers::sites::{self, Sites};
use crate::message::{Request, Response};

/// The order, from the outside in. A request goes down this list until one answers it, and the
/// response goes back up.
pub type Pipeline = RealAddress<ShowProof<Sites<Rules<Steps>>>>;
type Steps = Cors<AddHeaders<CustomErrors<ToHttps<RateLimit<Auth<Compress<Answer>>>>>>>;

pub enum Answer {
    Files(Files),
    Backends(Proxy<Relay>),
    Redirect(Redirect),
    Status(StatusCode),
    Own(Rc<dyn OwnHandler>),
}

/// One loop's connections to some backends, which several rules may share.
pub struct Relay(Rc<Upstream>);

/// A program's handler, without its type, so that the pipeline is compiled once.
pub trait OwnHandler {
    fn answer<'a>(&'a self, request: &'a mut Request) -> LocalBoxFuture<'a, Response>;
}

/// What a loop keeps from one pipeline to the next.
pub struct Builder {
    shared: Arc<Shared>,
    own: Option<Rc<dyn OwnHandler>>,
    counters: Arc<Counters>,
    sites: HashMap<String, Rc<SiteCounters>>,
}

/// What the rules of one pipeline share, by the address of what all loops share.
#[derive(Default)]
struct Parts {
    gates: HashMap<usize, Rc<Gate>>,
    upstreams: HashMap<*const Backends, Rc<Upstream>>,
}

impl Builder {
    pub fn new(shared: Arc<Shared>, own: Option<Rc<dyn OwnHandler>>) -> Self {
        Builder { counters: shared.metrics.register(None), shared, own, sites: HashMap::new() }
    }

    pub fn pipeline(&mut self, opened: &Opened) -> Pipeline {
        let (model, mut parts) = (&opened.model, Parts::default());
        let has_names = model.sites.iter().any(|site| !site.hosts.is_empty());
        let sites = model.sites.iter().enumerate().map(|(site_index, site)| {
            let rules = site.routes.iter().enumerate().map(|(index, route)| rules::Rule {
                prefix: route.prefix.clone(),
                aliases: aliases(route),
                gives_nothing: route.is_redirect(),
                class: route.class,
                handler: self.steps(opened, (site_index, index), route, &mut parts),
            });
            let handler = Rules::new(rules.collect(), refusal(opened, &site.routes[0]));
            let counters = has_names.then(|| self.site_counters(site.name()));
            (&site.hosts[..], sites::Site { counters, handler })
        });
        let inner = Sites::new(sites);
        let proofs = model.config.acme.as_ref().map(|_| self.shared.certificates.proofs.clone());
        let (trusted, header) =
            (Trusted::new(&model.config.trusted_proxy), model.real_ip_header.clone());
        RealAddress { trusted, header, inner: ShowProof { proofs, inner } }
    }

    fn steps(
        &self,
        opened: &Opened,
        index: (usize, usize),
        route: &Route,
        parts: &mut Parts,
    ) -> Steps {
        let (settings, counters) = (&route.settings, &self.counters);
        let inner = match &route.source {
            Source::Files(_) => {
                Answer::Files(Files::new(opened.folders[&index].clone(), counters.clone()))
            }
            Source::Backends(backends) => {
                let backends = opened.backends.get(backends);
                let upstream = parts.upstreams.entry(Arc::as_ptr(&backends));
                let inner =
                    Relay(upstream.or_insert_with(|| Upstream::new(backends).into()).clone());
                Answer::Backends(Proxy { body_bytes: settings.max_body.unwrap_or(u64::MAX), inner })
            }
            Source::Redirect(from, to) => Answer::Redirect(Redirect::new(from, to.clone())),
            Source::Status(status) => Answer::Status(*status),
            Source::Handler => {
                self.own.clone().map_or(Answer::Status(StatusCode::NOT_FOUND), Answer::Own)
            }
        };
        let takes_any_method = matches!(inner, Answer::Backends(_) | Answer::Own(_));
        let inner = Compress::new(opened.compressed.clone().filter(|_| settings.compress), inner);
        let is_exempt = if route.has_files() { Files::is_open_to_all } else { |_: &_| false };
        let gate = settings.htpasswd.as_ref().map(|path| {
            let users = opened.users.get(path);
            let gate = parts.gates.entry(Arc::as_ptr(&users).addr());
            gate.or_insert_with(|| Gate::new(users).into()).clone()
        });
        let inner = Auth { gate, is_exempt, inner };
        let allowances = route.rate.as_ref().map(|rate| opened.allowances.get(rate));
        let inner = RateLimit { allowances, counters: counters.clone(), inner };
        let is_required = opened.model.config.has_tls() && !settings.allow_http;
        let inner = ToHttps { is_required, is_exempt, inner };
        let inner = AddHeaders::new(&settings.headers, custom_errors(opened, route, inner));
        Cors { origins: settings.cors.clone(), takes_any_method, inner }
    }

    fn site_counters(&mut self, name: String) -> Rc<SiteCounters> {
        let new = |name: &String| {
            let counters = self.shared.metrics.register(Some(name));
            Rc::new(SiteCounters { name: name.clone(), counters })
        };
        self.sites.entry(name).or_insert_with_key(new).clone()
    }
}

fn custom_errors<H>(opened: &Opened, route: &Route, inner: H) -> CustomErrors<H> {
    let pages = route.settings.error_pages.iter().map(|page| opened.pages.get(page)).collect();
    CustomErrors { pages, home: format!("{}/", path::encode(route.base.as_bytes())), inner }
}

/// A path that gets no rule is refused with the pages and the headers of the whole site.
fn refusal(opened: &Opened, whole: &Route) -> rules::Refusal {
    let pages = custom_errors(opened, whole, ());
    let headers = AddHeaders::new(&whole.settings.headers, ());
    Box::new(move |request, status| {
        let mut response = status.into();
        pages.dress(request, &mut response);
        headers.add(&mut response);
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
    let siblings = [&b".br"[..], b".zst", b".gz"].map(|ending| path::join(&[&key, ending]));
    let siblings = siblings.into_iter().filter(|_| path::extension(&key).is_some());
    let is_guard = rule.settings.htpasswd.is_some() || matches!(rule.source, Source::Status(_));
    let clean = key.strip_suffix(b".html").filter(|_| rule.settings.clean_urls).map(Key::from);
    siblings.chain(clean).filter(|_| is_guard).chain([key.clone()]).collect()
}

impl Handler for Answer {
    async fn handle(&self, request: &mut Request) -> Response {
        match self {
            Answer::Files(files) => files.handle(request).await,
            Answer::Backends(proxy) => proxy.handle(request).await,
            Answer::Redirect(redirect) => redirect.answer(request),
            Answer::Status(status) => (*status).into(),
            Answer::Own(handler) => {
                let response = handler.answer(request).await;
                // Like a backend's, its errors mean something to its clients.
                request.is_answered_by_backend = true;
                response
            }
        }
    }
}

impl<H: Handler> OwnHandler for H {
    fn answer<'a>(&'a self, request: &'a mut Request) -> LocalBoxFuture<'a, Response> {
        Box::pin(self.handle(request))
    }
}

impl Handler for Relay {
    async fn handle(&self, request: &mut Request) -> Response {
        let response = self.0.handle(request).await;
        request.is_answered_by_backend = request.failure.is_none();
        response
    }
}
