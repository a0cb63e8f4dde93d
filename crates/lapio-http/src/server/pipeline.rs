//! What a request passes through, and in which order. Each loop builds it for itself.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use http::StatusCode;

use super::model::{Rule, Source};
use super::opened::Opened;
use super::transport::Shared;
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
use crate::reload::Reloadable;

/// The order, from the outside in. A request goes down this list until one answers it, and the
/// response goes back up.
type Pipeline = RealAddress<ShowProof<Sites<Rules<Route>>>>;
type Route = Cors<AddHeaders<CustomErrors<ToHttps<RateLimit<Auth<Compress<Answer>>>>>>>;

enum Answer {
    Files(Files),
    Backends(Proxy<Relay>),
    Redirect(Redirect),
    Status(StatusCode),
}

/// One loop's connections to some backends, which several rules may share.
struct Relay(Rc<Upstream>);

/// The pipeline of the newest model. A request that has begun keeps the one that it began in.
pub struct Current {
    opened: Arc<Reloadable<Opened>>,
    version: Cell<u64>,
    pipeline: RefCell<Rc<Pipeline>>,
    builder: RefCell<Builder>,
}

/// What a loop keeps from one pipeline to the next.
struct Builder {
    shared: Arc<Shared>,
    counters: Arc<Counters>,
    sites: HashMap<String, Rc<SiteCounters>>,
}

/// What the rules of one pipeline share, by the address of what all loops share.
#[derive(Default)]
struct Parts {
    gates: HashMap<usize, Rc<Gate>>,
    upstreams: HashMap<*const Backends, Rc<Upstream>>,
}

impl Current {
    pub fn new(shared: Arc<Shared>, opened: Arc<Reloadable<Opened>>) -> Self {
        let (version, counters) = (opened.version().into(), shared.metrics.register(None));
        let mut builder = Builder { shared, counters, sites: HashMap::new() };
        let pipeline = Rc::new(builder.pipeline(&opened.get())).into();
        Current { opened, version, pipeline, builder: builder.into() }
    }

    #[cold]
    fn rebuild(&self) {
        self.version.set(self.opened.version());
        self.pipeline.replace(Rc::new(self.builder.borrow_mut().pipeline(&self.opened.get())));
    }
}

impl Handler for Current {
    async fn handle(&self, request: &mut Request) -> Response {
        if self.version.get() != self.opened.version() {
            self.rebuild();
        }
        let pipeline = self.pipeline.borrow().clone();
        pipeline.handle(request).await
    }
}

impl Builder {
    fn pipeline(&mut self, opened: &Opened) -> Pipeline {
        let (model, mut parts) = (&opened.model, Parts::default());
        let has_names = model.sites.iter().any(|site| !site.hosts.is_empty());
        let sites = model.sites.iter().enumerate().map(|(site_index, site)| {
            let rules = site.rules.iter().enumerate().map(|(index, rule)| rules::Rule {
                prefix: rule.prefix.clone(),
                aliases: aliases(rule),
                gives_nothing: matches!(rule.source, Source::Redirect(..)),
                class: site.class_of(index),
                handler: self.route(opened, (site_index, index), rule, &mut parts),
            });
            let handler = Rules::new(rules.collect());
            let counters = has_names.then(|| self.site_counters(site.name()));
            (&site.hosts[..], sites::Site { counters, handler })
        });
        let (trusted, header) = (model.admission.trusted.clone(), model.real_ip_header.clone());
        let inner = Sites::new(sites);
        let proofs = model.acme.as_ref().map(|_| self.shared.certificates.proofs.clone());
        RealAddress { trusted, header, inner: ShowProof { proofs, inner } }
    }

    fn route(
        &self,
        opened: &Opened,
        index: (usize, usize),
        rule: &Rule,
        parts: &mut Parts,
    ) -> Route {
        let (config, counters) = (&rule.config, &self.counters);
        let inner = match &rule.source {
            Source::Files => {
                Answer::Files(Files::new(opened.folders[&index].clone(), counters.clone()))
            }
            Source::Backends(settings, body_bytes) => {
                let backends = opened.backends.get(settings);
                let upstream = parts.upstreams.entry(Arc::as_ptr(&backends));
                let inner =
                    Relay(upstream.or_insert_with(|| Upstream::new(backends).into()).clone());
                Answer::Backends(Proxy { body_bytes: *body_bytes, inner })
            }
            Source::Redirect(from, to) => Answer::Redirect(Redirect::new(from, to.clone())),
            Source::Status(status) => Answer::Status(*status),
        };
        let inner = Compress::new(opened.compressed.clone().filter(|_| rule.compress), inner);
        let is_exempt =
            if rule.source == Source::Files { Files::is_open_to_all } else { |_: &_| false };
        let gate = config.htpasswd.as_ref().map(|path| {
            let users = opened.users.get(path);
            let gate = parts.gates.entry(Arc::as_ptr(&users).addr());
            gate.or_insert_with(|| Gate::new(users).into()).clone()
        });
        let inner = Auth { gate, is_exempt, inner };
        let allowances = rule.rate.as_ref().map(|rate| opened.allowances.get(rate));
        let inner = RateLimit { allowances, counters: counters.clone(), inner };
        let is_required = opened.model.has_tls() && !rule.allows_http;
        let inner = ToHttps { is_required, is_exempt, inner };
        let pages = rule.error_pages.iter().map(|page| opened.pages.get(page)).collect();
        let home = format!("{}/", path::encode(config.base_path.as_bytes()));
        let inner = AddHeaders::new(&config.headers, CustomErrors { pages, home, inner });
        let takes_any_method = matches!(rule.source, Source::Backends(..));
        Cors { origins: config.cors.clone(), takes_any_method, inner }
    }

    fn site_counters(&mut self, name: String) -> Rc<SiteCounters> {
        let new = |name: &String| {
            let counters = self.shared.metrics.register(Some(name));
            Rc::new(SiteCounters { name: name.clone(), counters })
        };
        self.sites.entry(name).or_insert_with_key(new).clone()
    }
}

/// A rule may be for one file, which is also served under a clean URL, and compressed beside it.
fn aliases(rule: &Rule) -> Vec<Key> {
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
    let is_guard = rule.config.htpasswd.is_some() || matches!(rule.source, Source::Status(_));
    let clean = key.strip_suffix(b".html").filter(|_| rule.config.clean_urls).map(Key::from);
    siblings.chain(clean).filter(|_| is_guard).chain([key.clone()]).collect()
}

impl Handler for Answer {
    async fn handle(&self, request: &mut Request) -> Response {
        match self {
            Answer::Files(files) => files.handle(request).await,
            Answer::Backends(proxy) => proxy.handle(request).await,
            Answer::Redirect(redirect) => redirect.answer(request),
            Answer::Status(status) => (*status).into(),
        }
    }
}

impl Handler for Relay {
    async fn handle(&self, request: &mut Request) -> Response {
        let response = self.0.handle(request).await;
        request.is_answered_by_backend = request.failure.is_none();
        response
    }
}
