//! A model with its folders checked, its files read and its backends set up. All loops share it.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::model::{Model, Rule, Source};
use crate::cache::secrets;
use crate::conn::upstream::{self, Backends};
use crate::handlers::auth::{self, Occasion, Users};
use crate::handlers::compress;
use crate::handlers::custom_errors::{ErrorPage, Page};
use crate::handlers::files;
use crate::handlers::rate::{Allowances, Rate};
use crate::limits;
use crate::reload::Reloadable;

/// Rules with the same settings share what those stand for.
pub struct ByKey<K, V>(Vec<(K, Arc<V>)>);

pub struct Opened {
    pub model: Model,
    /// By the index of the site, and of the rule.
    pub folders: BTreeMap<(usize, usize), Arc<files::Site>>,
    pub users: ByKey<PathBuf, Reloadable<Users>>,
    pub pages: ByKey<ErrorPage, Page>,
    pub backends: ByKey<upstream::Settings, Backends>,
    pub allowances: ByKey<Rate, Allowances>,
    /// `None` unless a rule compresses.
    pub compressed: Option<Arc<compress::Cache>>,
}

impl Opened {
    /// What is known of clients and backends is taken over from `earlier`, where it still holds.
    pub async fn new(model: Model, earlier: Option<&Opened>) -> io::Result<Self> {
        let (mut users, mut pages) = (ByKey(Vec::new()), ByKey(Vec::new()));
        let (mut backends, mut allowances) = (ByKey(Vec::new()), ByKey(Vec::new()));
        let mut folders = BTreeMap::new();
        let occasion = earlier.map_or(Occasion::Start, |_| Occasion::Reload);
        for (site, rules) in model.sites.iter().map(|site| &site.rules).enumerate() {
            for (index, rule) in rules.iter().enumerate() {
                if rule.source == Source::Files {
                    let folder = files::Site::open(folder_settings(rule, &model)).await?;
                    folders.insert((site, index), Arc::new(folder));
                }
                if let Source::Backends(settings, _) = &rule.source {
                    // A file of authorities may have changed.
                    let kept = earlier.filter(|_| settings.ca.is_none()).map(|it| &it.backends);
                    backends.open(settings, kept, Backends::open(settings.clone())).await?;
                }
                if let Some(path) = &rule.config.htpasswd {
                    users
                        .open(path, None, async {
                            auth::load(path, occasion).await.map(Reloadable::new)
                        })
                        .await?;
                    secrets::declare(path).await;
                }
                for page in &rule.error_pages {
                    pages.open(page, None, page.load()).await?;
                }
                if let Some(rate) = &rule.rate {
                    let kept = earlier.map(|earlier| &earlier.allowances);
                    allowances
                        .open(rate, kept, async { Ok(Allowances::new(rate.clone())) })
                        .await?;
                }
            }
        }
        for path in &model.secrets {
            secrets::declare(path).await;
        }
        let compressed = compressed_cache(&model, earlier)?;
        Ok(Opened { model, folders, users, pages, backends, allowances, compressed })
    }
}

fn compressed_cache(
    model: &Model,
    earlier: Option<&Opened>,
) -> io::Result<Option<Arc<compress::Cache>>> {
    if !model.sites.iter().flat_map(|site| &site.rules).any(|rule| rule.compress) {
        return Ok(None);
    }
    let bytes = model.compress_cache_bytes.unwrap_or(limits::compress::CACHE_BYTES);
    match earlier.and_then(|earlier| earlier.compressed.clone()).filter(|it| it.limit == bytes) {
        Some(kept) => Ok(Some(kept)),
        None => Ok(Some(Arc::new(compress::Cache::new(bytes)?))),
    }
}

impl<K: Clone + PartialEq, V> ByKey<K, V> {
    pub fn get(&self, key: &K) -> Arc<V> {
        self.find(key).expect("all that the model names has been opened")
    }

    pub fn iter(&self) -> impl Iterator<Item = &(K, Arc<V>)> {
        self.0.iter()
    }

    fn find(&self, key: &K) -> Option<Arc<V>> {
        self.0.iter().find(|(other, _)| other == key).map(|(_, value)| value.clone())
    }

    async fn open(
        &mut self,
        key: &K,
        earlier: Option<&Self>,
        opening: impl Future<Output = io::Result<V>>,
    ) -> io::Result<()> {
        if self.find(key).is_none() {
            let value = match earlier.and_then(|earlier| earlier.find(key)) {
                Some(kept) => kept,
                None => Arc::new(opening.await?),
            };
            self.0.push((key.clone(), value));
        }
        Ok(())
    }
}

fn folder_settings(rule: &Rule, model: &Model) -> files::Settings {
    let config = rule.config.clone();
    files::Settings {
        root: config.root,
        base_path: config.base_path,
        index: config.index,
        list: config.list,
        spa: config.spa,
        spa_folder: rule.spa_folder.clone(),
        charset: config.charset,
        clean_urls: config.clean_urls,
        precompressed: config.precompressed,
        dotfiles: config.dotfiles,
        external_symlinks: config.external_symlinks,
        headers: config.headers,
        limits: model.http.limits.clone(),
    }
}
