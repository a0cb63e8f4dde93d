//! A configuration with its folders checked, its files read and its backends set up. All loops share it.

use std::hash::Hash;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use hashlink::LinkedHashMap;

use super::folders::Folders;
use super::https::{Https, Loaded};
use crate::cache::secrets;
use crate::config::Config;
use crate::config::model::{Model, Source};
use crate::conn::upstream::{self, Backends};
use crate::handlers::auth::{self, Occasion, Users};
use crate::handlers::compress;
use crate::handlers::custom_errors::{ErrorPage, Page};
use crate::handlers::rate::{Allowances, Rate};
use crate::reload::Reloadable;

/// Routes with the same settings share what those stand for.
pub struct ByKey<K, V>(LinkedHashMap<K, Arc<V>>);

pub struct Opened {
    pub model: Model,
    pub folders: Folders,
    pub users: ByKey<PathBuf, Reloadable<Users>>,
    pub pages: ByKey<ErrorPage, Page>,
    pub backends: ByKey<upstream::Settings, Backends>,
    pub allowances: ByKey<Rate, Allowances>,
    /// `None` unless a route compresses.
    pub compressed: Option<Arc<compress::Cache>>,
}

impl Opened {
    /// Does all that can fail, short of making a file.
    pub async fn prepare(
        config: Config,
        has_handler: bool,
        earlier: Option<(&Opened, &Https)>,
    ) -> io::Result<(Self, Loaded)> {
        let (model, (opened, https)) = (config.resolve(has_handler)?, earlier.unzip());
        let certificates = Loaded::read(&model, https).await?;
        Ok((Opened::new(model, opened).await?, certificates))
    }

    /// What is known of clients and backends is taken over from `earlier`, where it still holds.
    async fn new(model: Model, earlier: Option<&Opened>) -> io::Result<Self> {
        let (mut users, mut pages) = (ByKey::new(), ByKey::new());
        let (mut backends, mut allowances) = (ByKey::new(), ByKey::new());
        let folders = Folders::open(&model).await?;
        let occasion = earlier.map_or(Occasion::Start, |_| Occasion::Reload);
        for route in model.routes() {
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
                allowances.open(rate, kept, async { Ok(Allowances::new(rate.clone())) }).await?;
            }
        }
        for path in &model.config.secrets {
            secrets::declare(path).await;
        }
        let compressed = compressed_cache(&model, earlier);
        Ok(Opened { model, folders, users, pages, backends, allowances, compressed })
    }
}

fn compressed_cache(model: &Model, earlier: Option<&Opened>) -> Option<Arc<compress::Cache>> {
    model.routes().find(|route| route.settings.compress)?;
    let bytes = model.config.compress_cache_size;
    let kept =
        earlier.and_then(|earlier| earlier.compressed.clone()).filter(|it| it.limit == bytes);
    kept.or_else(|| Some(Arc::new(compress::Cache::new(bytes))))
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
