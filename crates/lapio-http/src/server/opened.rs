//! A configuration with its folders checked, its files read and its backends set up. All loops share it.

use std::collections::{BTreeMap, HashSet};
use std::hash::Hash;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hashlink::LinkedHashMap;
use lapio::tls::Identity;

use super::acme::{self, Plan};
use super::certificates;
use super::key_cache::KeyCache;
use crate::cache::secrets;
use crate::config::Config;
use crate::config::model::{Model, Route, Source};
use crate::conn::upstream::{self, Backends};
use crate::error::{context, invalid};
use crate::handlers::auth::{self, Occasion, Users};
use crate::handlers::compress;
use crate::handlers::custom_errors::{ErrorPage, Page};
use crate::handlers::files;
use crate::handlers::rate::{Allowances, Rate};
use crate::reload::Reloadable;

const LETS_ENCRYPT: &str = "https://acme-v02.api.letsencrypt.org/directory";

/// Routes with the same settings share what those stand for.
pub struct ByKey<K, V>(LinkedHashMap<K, Arc<V>>);

pub struct Opened {
    pub model: Model,
    pub keys: Arc<KeyCache>,
    /// By the index of the site, and of the route.
    pub folders: BTreeMap<(usize, usize), Arc<files::Site>>,
    pub users: ByKey<PathBuf, Reloadable<Users>>,
    pub pages: ByKey<ErrorPage, Page>,
    pub backends: ByKey<upstream::Settings, Backends>,
    pub allowances: ByKey<Rate, Allowances>,
    /// `None` unless a route compresses.
    pub compressed: Option<Arc<compress::Cache>>,
}

/// All that can fail has been done, short of making a file.
pub struct Prepared {
    pub opened: Opened,
    pub identities: Vec<Identity>,
    pub plan: Option<Plan>,
}

impl Prepared {
    pub async fn new(
        config: Config,
        has_handler: bool,
        earlier: Option<&Opened>,
    ) -> io::Result<Self> {
        let model = config.resolve(has_handler)?;
        let keys = earlier.map(|earlier| earlier.keys.clone()).unwrap_or_default();
        let identities = certificates::load(&model.certificates, &keys).await?;
        let hosts: Vec<_> = model.sites.iter().flat_map(|site| &site.hosts).collect();
        let plan = match acme_settings(&model.config) {
            Some(settings) => Some(Plan::open(&settings, &hosts, &identities, &keys).await?),
            None => None,
        };
        keys.forget_unused();
        if model.config.has_tls() {
            let names = identities.iter().flat_map(Identity::names);
            warn_of_uncovered(&model, names.chain(plan.iter().flat_map(Plan::names)));
        }
        Ok(Prepared { opened: Opened::new(model, keys, earlier).await?, identities, plan })
    }
}

fn acme_settings(config: &Config) -> Option<acme::Settings> {
    Some(acme::Settings {
        folder: config.acme.clone()?,
        server: config.acme_server.as_deref().unwrap_or(LETS_ENCRYPT).into(),
        email: config.acme_email.clone(),
        ca: config.acme_ca.clone(),
    })
}

fn warn_of_uncovered<'a>(model: &Model, names: impl Iterator<Item = &'a String>) {
    let names: HashSet<_> = names.map(|name| name.to_ascii_lowercase()).collect();
    let secure = model.sites.iter().filter(|it| it.routes.iter().any(|it| !it.settings.allow_http));
    for host in secure.flat_map(|site| &site.hosts) {
        if !host.certified_names().any(|name| names.contains(&name)) {
            tracing::warn!("no certificate has the name {host}, so browsers will refuse that site");
        }
    }
}

impl Opened {
    /// What is known of clients and backends is taken over from `earlier`, where it still holds.
    async fn new(model: Model, keys: Arc<KeyCache>, earlier: Option<&Opened>) -> io::Result<Self> {
        let (mut users, mut pages) = (ByKey::new(), ByKey::new());
        let (mut backends, mut allowances) = (ByKey::new(), ByKey::new());
        let mut folders = BTreeMap::new();
        let occasion = earlier.map_or(Occasion::Start, |_| Occasion::Reload);
        for (site, routes) in model.sites.iter().map(|site| &site.routes).enumerate() {
            for (index, route) in routes.iter().enumerate() {
                if let Source::File(path) = &route.source {
                    check_file(path).await?;
                }
                if let Some(root) = route.folder() {
                    let folder = files::Site::open(folder_settings(root, route, &model)).await?;
                    folders.insert((site, index), Arc::new(folder));
                }
                let own = if let Source::Backends(own) = &route.source { Some(own) } else { None };
                for settings in own.into_iter().chain(&route.settings.auth_backend()) {
                    // A file of authorities may have changed.
                    let kept = earlier.filter(|_| settings.ca.is_none()).map(|it| &it.backends);
                    backends.open(settings, kept, Backends::open(settings.clone())).await?;
                }
                if let Some(path) = &route.settings.htpasswd {
                    let loading = async {
                        let loaded = auth::load(path, occasion).await?;
                        secrets::declare(path).await;
                        Ok(Reloadable::new(loaded))
                    };
                    users.open(path, None, loading).await?;
                }
                for page in &route.settings.error_pages {
                    pages.open(page, None, page.load()).await?;
                }
                if let Some(rate) = &route.rate {
                    let kept = earlier.map(|earlier| &earlier.allowances);
                    allowances
                        .open(rate, kept, async { Ok(Allowances::new(rate.clone())) })
                        .await?;
                }
            }
        }
        for path in &model.config.secrets {
            secrets::declare(path).await;
        }
        let compressed = compressed_cache(&model, earlier)?;
        Ok(Opened { model, keys, folders, users, pages, backends, allowances, compressed })
    }
}

async fn check_file(path: &Path) -> io::Result<()> {
    let found = lapio::fs::metadata(path).await.and_then(|it| match it.is_file() {
        true => Ok(()),
        false => Err(invalid("it is not a file (for a folder, set dir)")),
    });
    found.map_err(|error| context(format_args!("cannot serve {}", path.display()), error))
}

fn compressed_cache(
    model: &Model,
    earlier: Option<&Opened>,
) -> io::Result<Option<Arc<compress::Cache>>> {
    if !model.routes().any(|route| route.settings.compress) {
        return Ok(None);
    }
    let bytes = model.config.compress_cache_size;
    match earlier.and_then(|earlier| earlier.compressed.clone()).filter(|it| it.limit == bytes) {
        Some(kept) => Ok(Some(kept)),
        None => Ok(Some(Arc::new(compress::Cache::new(bytes)?))),
    }
}

impl<K: Clone + Eq + Hash, V> ByKey<K, V> {
    fn new() -> Self {
        ByKey(LinkedHashMap::new())
    }

    pub fn get(&self, key: &K) -> Arc<V> {
        self.0.get(key).expect("all that the model names has been opened").clone()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, &Arc<V>)> {
        self.0.iter()
    }

    async fn open(
        &mut self,
        key: &K,
        earlier: Option<&Self>,
        opening: impl Future<Output = io::Result<V>>,
    ) -> io::Result<()> {
        if !self.0.contains_key(key) {
            let value = match earlier.and_then(|earlier| earlier.0.get(key)) {
                Some(kept) => kept.clone(),
                None => Arc::new(opening.await?),
            };
            self.0.insert(key.clone(), value);
        }
        Ok(())
    }
}

fn folder_settings(root: &Path, route: &Route, model: &Model) -> files::Settings {
    let settings = &route.settings;
    let cache_control = settings.cache_control.iter().map(|rule| rule.0.clone());
    // The operator has named that very file, wherever it is.
    let is_named = matches!(route.source, Source::File(_));
    files::Settings {
        root: root.into(),
        base_path: if is_named { String::new() } else { route.base.clone() },
        index: settings.index.clone(),
        list: settings.list,
        spa: route.app.is_some() && route.source == Source::Files,
        spa_folder: route.app.clone().unwrap_or_default(),
        charset: settings.charset.clone(),
        clean_urls: settings.clean_urls,
        precompressed: settings.precompressed,
        dotfiles: settings.dotfiles || is_named,
        external_symlinks: settings.external_symlinks || is_named,
        headers: settings.headers.iter().cloned().chain(cache_control).collect(),
        limits: model.config.limits.clone(),
    }
}
