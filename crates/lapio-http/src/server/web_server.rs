//! The server behind `lapio serve`: sites and their rules, which can be replaced while it runs.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;
use std::{fmt, io};

use lapio::server::Server;
use lapio::tls::Identity;

use super::acme::{Keeper, Plan};
use super::certificates;
use super::http_server::HttpServer;
use super::metrics::Page;
use super::model::Model;
use super::opened::Opened;
use super::pipeline::Current;
use crate::handler::Handler;
use crate::handlers::auth;
use crate::reload::Reloadable;

/// Serves a [`Model`]. Clones are handles to the same server, and can be used from any thread.
#[derive(Clone)]
pub struct WebServer {
    http: HttpServer,
    opened: Arc<Reloadable<Opened>>,
    reloads: Arc<Reloads>,
    acme: Arc<Keeper>,
}

struct Prepared {
    opened: Opened,
    identities: Vec<Identity>,
    plan: Option<Plan>,
}

#[derive(Default)]
struct Reloads {
    applied: AtomicU64,
    refused: AtomicU64,
    is_behind: AtomicBool,
}

impl WebServer {
    /// Checks `model`, reads the files that it names, and opens the log.
    pub async fn open(model: Model) -> io::Result<Self> {
        let Prepared { opened, identities, plan } = prepare(model, None).await?;
        Keeper::prepare(plan.as_ref()).await?;
        let http = HttpServer::start(&opened.model, identities).await?;
        let acme = Arc::new(Keeper::new(http.shared.clone()));
        acme.follow(plan)?;
        Ok(WebServer {
            http,
            opened: Arc::new(Reloadable::new(opened)),
            reloads: Arc::default(),
            acme,
        })
    }

    /// Finds what [`open`](Self::open) would, but leaves the log alone: another user may have to own it.
    pub async fn check(model: Model) -> io::Result<()> {
        prepare(model, None).await.map(drop)
    }

    /// Puts `model` in force, or on an error changes nothing. No connection is dropped, and each has
    /// the new sites from its next request on. The limit on connections stays as it was.
    pub async fn apply(&self, model: Model) -> io::Result<()> {
        let Prepared { opened, identities, plan } =
            prepare(model, Some(&self.opened.get())).await?;
        Keeper::prepare(plan.as_ref()).await?;
        self.http.apply(&opened.model, identities).await?;
        self.opened.set(opened);
        self.acme.follow(plan)
    }

    /// Gets and renews the certificates of automatic HTTPS, until the server stops. Start it once the
    /// ports are open. `tell` is given a line for each new one.
    pub async fn keep_certificates(&self, tell: impl Fn(String)) {
        self.acme.run(tell).await;
    }

    /// Counts an attempt at a new configuration, for the metrics.
    pub fn count_reload(&self, is_applied: bool) {
        let Reloads { applied, refused, is_behind } = &*self.reloads;
        if is_applied { applied } else { refused }.fetch_add(1, Relaxed);
        is_behind.store(!is_applied, Relaxed);
    }

    /// Reads the certificates and the passwords of the model in force again, and reopens the log.
    /// What cannot be loaded stays as it was, and gives one of the returned errors.
    pub async fn refresh(&self) -> Vec<io::Error> {
        let mut errors = self.http.reload().await;
        for (path, current) in self.opened.get().users.iter() {
            errors.extend(
                auth::load(path, auth::Occasion::Reload).await.map(|new| current.set(new)).err(),
            );
        }
        errors
    }

    /// The sites as a handler for the current loop.
    pub fn handler(&self) -> impl Handler + use<> {
        Current::new(self.http.shared.clone(), self.opened.clone())
    }

    /// What runs and stops it.
    pub fn http(&self) -> &HttpServer {
        &self.http
    }

    /// As [`HttpServer::stop`], while another process goes on accepting from the same sockets.
    pub fn hand_over(&self, grace: Duration) {
        self.http.shared.is_handing_over.store(true, Release);
        self.http.stop(grace);
    }

    /// As [`HttpServer::serve_admin`], with what the sites add.
    pub async fn serve_admin(&self, server: Server) -> io::Result<()> {
        let (opened, this) = (self.opened.clone(), self.clone());
        let trouble = async move || {
            for folder in opened.get().folders.values() {
                if !folder.exists().await {
                    return Some("the folder to serve is missing");
                }
            }
            None
        };
        self.http.serve_admin_with(server, trouble, move |page| this.describe(page)).await
    }

    fn describe(&self, page: &mut Page) {
        let Reloads { applied, refused, is_behind } = &*self.reloads;
        page.family("reloads_total", "New configurations, by what came of them.");
        page.sample("", &[("result", "applied")], applied.load(Relaxed));
        page.sample("", &[("result", "refused")], refused.load(Relaxed));
        page.family("last_reload_failed", "1 while an older configuration is in force.");
        page.sample("", &[], u8::from(is_behind.load(Relaxed)));
        self.acme.describe(page);
        page.backends(self.opened.get().backends.iter().flat_map(|(_, it)| it.reports()));
        if let Some(cache) = &self.opened.get().compressed {
            page.family("compressed_cache_bytes", "Memory held by compressed copies of files.");
            page.sample("", &[], cache.bytes());
            page.family("compressed_files_total", "Versions of files that were compressed.");
            page.sample("", &[], cache.compressions_made());
        }
    }
}

/// Does all that can fail, short of opening the log.
async fn prepare(model: Model, earlier: Option<&Opened>) -> io::Result<Prepared> {
    let model = model.normalized()?;
    let identities = certificates::load(model.all_certificates()).await?;
    let hosts: Vec<_> = model.sites.iter().flat_map(|site| &site.hosts).collect();
    let plan = match &model.acme {
        Some(settings) => Some(Plan::open(settings, &hosts, &identities).await?),
        None => None,
    };
    let names = identities.iter().flat_map(Identity::names);
    let names: Vec<_> = names.chain(plan.iter().flat_map(Plan::names)).collect();
    let secure = model.sites.iter().filter(|site| site.rules.iter().any(|rule| !rule.allows_http));
    for host in secure.flat_map(|site| &site.hosts).filter(|_| model.has_tls()) {
        if !names.iter().any(|name| host.is_covered_by(name)) {
            tracing::warn!("no certificate has the name {host}, so browsers will refuse that site");
        }
    }
    Ok(Prepared { opened: Opened::new(model, earlier).await?, identities, plan })
}

impl fmt::Debug for WebServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WebServer").field("model", &self.opened.get().model).finish_non_exhaustive()
    }
}
