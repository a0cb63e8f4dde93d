//! A folder that is served, and how. All loops share it.

use std::io;
use std::path::PathBuf;
use std::rc::Rc;

use super::conditions::Validators;
use super::content_type;
use super::store::Root;
use crate::handlers::headers::{self, HeaderRule};
use crate::limits::Limits;
use crate::message::{Headers, SharedHeaders};

/// Each has the meaning of the field of [`Config`](crate::Config) with its name.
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
    pub headers: Vec<HeaderRule>,
    pub limits: Limits,
    /// The server's own private files, which are never served.
    pub secrets: Vec<PathBuf>,
}

pub struct Site {
    pub(super) settings: Settings,
    pub(super) root: Root,
}

impl Site {
    pub async fn open(settings: Settings) -> io::Result<Self> {
        for path in &settings.secrets {
            crate::cache::secrets::declare(path).await;
        }
        Ok(Site { root: Root::new(&settings).await?, settings })
    }

    pub async fn exists(&self) -> bool {
        self.root.exists().await
    }

    /// The headers of a response that has the whole of the file `key`, as it is.
    pub(super) fn file_headers(&self, key: &[u8], validators: &Validators) -> Rc<SharedHeaders> {
        let mut all = Headers::new();
        all.append("ETag", &validators.etag);
        all.append("Last-Modified", httpdate::fmt_http_date(validators.modified));
        for (name, value) in headers::matching(&self.settings.headers, Some(key)) {
            all.append(name, value);
        }
        // Also where there is no sibling: that spares looking for one, and one may yet appear.
        if self.settings.precompressed {
            all.append("Vary", "Accept-Encoding");
        }
        all.append("Accept-Ranges", "bytes");
        if all.get("content-type").is_none() {
            all.append("Content-Type", content_type::of(key, self.settings.charset.as_deref()));
        }
        SharedHeaders::new(&all)
    }
}
