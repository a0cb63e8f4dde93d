//! A server's certificates, from files and from ACME: how they are loaded, put in force and kept current.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;

use lapio::tls::Identity;

#[cfg(feature = "acme")]
use super::acme::{self, Keeper, Plan};
pub use super::certificates::Certificates;
use super::certificates::{self, Origin};
use super::client_trust;
use super::key_cache::KeyCache;
use super::metrics::Page;
use super::transport::Shared;
use crate::config::model::Model;

pub struct Https {
    shared: Arc<Shared>,
    keys: Arc<KeyCache>,
    /// The lock is held by the one loop that orders certificates.
    #[cfg(feature = "acme")]
    acme: (Keeper, tokio::sync::Mutex<()>),
}

/// The certificates of a configuration that is not yet in force.
pub struct Loaded {
    keys: Arc<KeyCache>,
    /// `None` if it has no HTTPS.
    identities: Option<Vec<Identity>>,
    clients: client_trust::ByFile,
    #[cfg(feature = "acme")]
    plan: Option<Plan>,
}

impl Loaded {
    /// It writes nothing, and reads only the files that have changed since `earlier` did.
    pub async fn read(model: &Model, earlier: Option<&Https>) -> io::Result<Self> {
        let keys = earlier.map(|earlier| earlier.keys.clone()).unwrap_or_default();
        let identities = certificates::load(&model.certificates, &keys).await?;
        let names = identities.iter().flat_map(Identity::names);
        #[cfg(feature = "acme")]
        let plan = plan(model, &identities, &keys).await?;
        #[cfg(feature = "acme")]
        let names = names.chain(plan.iter().flat_map(Plan::names));
        keys.forget_unused();
        warn_of_uncovered(model, names);
        Ok(Loaded {
            keys,
            identities: model.config.has_tls().then_some(identities),
            clients: client_trust::load(model).await?,
            #[cfg(feature = "acme")]
            plan,
        })
    }

    /// Makes the folder for ACME, so that one which cannot be written is known before anything depends on it.
    pub async fn make_folder(&self) -> io::Result<()> {
        #[cfg(feature = "acme")]
        Keeper::prepare(self.plan.as_ref()).await?;
        Ok(())
    }
}

#[cfg(feature = "acme")]
async fn plan(model: &Model, given: &[Identity], keys: &Arc<KeyCache>) -> io::Result<Option<Plan>> {
    const LETS_ENCRYPT: &str = "https://acme-v02.api.letsencrypt.org/directory";
    let config = &model.config;
    let Some(folder) = config.acme.clone() else { return Ok(None) };
    let server = config.acme_server.as_deref().unwrap_or(LETS_ENCRYPT).into();
    let settings = acme::Settings {
        folder,
        server,
        email: config.acme_email.clone(),
        ca: config.acme_ca.clone(),
    };
    let hosts: Vec<_> = model.sites.iter().flat_map(|site| &site.hosts).collect();
    Plan::open(&settings, &hosts, given, keys).await.map(Some)
}

fn warn_of_uncovered<'a>(model: &Model, names: impl Iterator<Item = &'a String>) {
    let names: HashSet<_> = names.map(|name| name.to_ascii_lowercase()).collect();
    let secure = model.sites.iter().filter(|it| it.routes.iter().any(|it| !it.settings.allow_http));
    for host in secure.flat_map(|site| &site.hosts).filter(|_| model.config.has_tls()) {
        if !host.certified_names().any(|name| names.contains(&name)) {
            tracing::warn!("no certificate has the name {host}, so browsers will refuse that site");
        }
    }
}

impl Https {
    pub fn new(shared: Arc<Shared>, loaded: Loaded) -> io::Result<Self> {
        let https = Https {
            #[cfg(feature = "acme")]
            acme: (Keeper::new(shared.clone()), Default::default()),
            keys: loaded.keys.clone(),
            shared,
        };
        https.install(loaded).map(|()| https)
    }

    pub fn install(&self, loaded: Loaded) -> io::Result<()> {
        self.shared.certificates.clients.set(loaded.clients);
        if let Some(identities) = loaded.identities {
            self.shared.certificates.set(Origin::Files, identities)?;
        }
        #[cfg(feature = "acme")]
        self.acme.0.follow(loaded.plan)?;
        Ok(())
    }

    /// Takes any new version of the files that `model` names.
    pub async fn reload(&self, model: &Model) -> io::Result<()> {
        if !model.config.has_tls() {
            return Ok(());
        }
        // First, so that a client is shut out even if a certificate cannot be read.
        self.shared.certificates.clients.set(client_trust::load(model).await?);
        let identities = certificates::load(&model.certificates, &self.keys).await?;
        self.shared.certificates.set(Origin::Files, identities)
    }

    /// Gets and renews the certificates of automatic HTTPS, until the server stops.
    pub async fn renew(&self) {
        #[cfg(feature = "acme")]
        {
            let _alone = self.acme.1.lock().await;
            self.acme.0.run(|news| tracing::info!("{news}")).await;
        }
    }

    pub fn describe(&self, page: &mut Page) {
        if self.shared.transport.get().settings.has_tls {
            page.certificates(&self.shared.certificates.all());
        }
        #[cfg(feature = "acme")]
        self.acme.0.describe(page);
    }
}
