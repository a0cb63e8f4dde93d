//! A folder that is served, and how. All loops share it.

use std::io;
use std::path::PathBuf;

use crate::cache::Root;
use crate::handlers::headers::HeaderRule;
use crate::limits::Limits;

/// Each has the meaning of the field of [`Config`](crate::Config) with its name.
#[cfg_attr(test, derive(Default))]
pub struct Settings {
    pub root: PathBuf,
    /// As a key: decoded, and with no slash at the end.
    pub base_path: String,
    pub index: Vec<String>,
    pub list: bool,
    pub spa: bool,
    /// The key of the folder whose index file is the app.
    pub spa_folder: String,
    pub charset: Option<String>,
    pub clean_urls: bool,
    pub precompressed: bool,
    pub dotfiles: bool,
    pub external_symlinks: bool,
    /// Whether the site runs PHP, so that no source may be sent, and whether this rule does.
    pub has_scripts: bool,
    pub runs_scripts: bool,
    pub headers: Vec<HeaderRule>,
    pub limits: Limits,
}

pub struct Site {
    pub(super) settings: Settings,
    pub(super) root: Root,
}

impl Site {
    pub async fn open(settings: Settings) -> io::Result<Self> {
        let mut root = Root::new(&settings.root).await?;
        (root.dotfiles, root.external_symlinks) = (settings.dotfiles, settings.external_symlinks);
        root.has_scripts = settings.has_scripts;
        Ok(Site { root, settings })
    }

    pub async fn exists(&self) -> bool {
        self.root.exists().await
    }
}
