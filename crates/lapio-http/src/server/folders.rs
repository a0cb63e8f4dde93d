//! The folders of a configuration, which all loops share.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::Path;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::pipeline::rule;
use crate::config::model::{Model, Route, Source};
use crate::counters::Counters;
use crate::error::{context, invalid};
pub use crate::handlers::files::Files;
use crate::handlers::files::{self, Neighbour, Neighbours, Place};
use crate::limits;

/// By the index of the site, and of the route.
pub struct Folders(BTreeMap<(usize, usize), Arc<files::Site>>);

impl Folders {
    pub async fn open(model: &Model) -> io::Result<Self> {
        let routes = model.sites.iter().enumerate().flat_map(|(site, it)| {
            let has_scripts = it.routes.iter().any(|route| !route.settings.php.is_empty());
            it.routes
                .iter()
                .enumerate()
                .map(move |(index, route)| ((site, index), route, has_scripts))
        });
        let opening = routes.filter_map(|(index, route, has_scripts)| {
            let root = route.folder()?;
            Some(async move {
                if let Source::File(path) = &route.source {
                    check_file(path).await?;
                }
                let site = files::Site::open(settings(root, route, has_scripts, model)).await?;
                io::Result::Ok((index, Arc::new(site)))
            })
        });
        stream::iter(opening).buffered(limits::FOLDER_CHECKS).try_collect().await.map(Folders)
    }

    pub async fn all_exist(&self) -> bool {
        let checks = stream::iter(self.0.values().map(|folder| folder.exists()));
        checks.buffered(limits::FOLDER_CHECKS).all(async |exists| exists).await
    }

    /// For the current loop: one for each route of a site that has a folder.
    pub fn handlers(
        &self,
        site: usize,
        routes: &[Route],
        counters: &Arc<Counters>,
    ) -> Vec<Option<Files>> {
        let places = self.places(site, routes);
        let handler = |index| {
            let folder = self.0.get(&(site, index))?.clone();
            Some(Files::new(folder, places.get(index).cloned(), counters.clone()))
        };
        (0..routes.len()).map(handler).collect()
    }

    /// How each route of a site sees the others. It is empty unless one has to look beyond its own paths.
    fn places(&self, site: usize, routes: &[Route]) -> Vec<Place> {
        if routes.len() == 1
            || !routes.iter().any(|route| route.settings.list || route.settings.runs_php())
        {
            return Vec::new();
        }
        let mut audiences = HashMap::new();
        let rules = Vec::from_iter(routes.iter().enumerate().map(|(index, route)| {
            let (settings, folder) = (&route.settings, self.0.get(&(site, index)));
            let is_public = !(settings.internal || matches!(route.source, Source::File(_)));
            let audience =
                settings.is_guarded().then(|| *audiences.entry(settings.guards()).or_insert(index));
            rule(route, Neighbour { folder: folder.filter(|_| is_public).cloned(), audience })
        }));
        let audiences = Vec::from_iter(rules.iter().map(|rule| rule.handler.audience));
        let all = Neighbours::new(rules);
        audiences.into_iter().map(|audience| Place { all: all.clone(), audience }).collect()
    }
}

async fn check_file(path: &Path) -> io::Result<()> {
    let found = lapio::fs::metadata(path).await.and_then(|it| match it.is_file() {
        true => Ok(()),
        false => Err(invalid("it is not a file (for a folder, set dir)")),
    });
    found.map_err(|error| context(format_args!("cannot serve {}", path.display()), error))
}

fn settings(root: &Path, route: &Route, has_scripts: bool, model: &Model) -> files::Settings {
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
        has_scripts,
        runs_scripts: settings.runs_php(),
        headers: settings.headers.iter().cloned().chain(cache_control).collect(),
        limits: model.config.limits.clone(),
    }
}
