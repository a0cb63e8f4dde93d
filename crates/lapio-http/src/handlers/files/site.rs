//! A folder that is served, and how. All loops share it.

use std::io;
use std::path::PathBuf;
use std::rc::Rc;

use super::conditions::Validators;
use super::content_type;
use crate::cache::Root;
use crate::handlers::headers::{self, HeaderRule};
use crate::limits::Limits;
use crate::message::{Headers, SharedHeaders};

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
        Ok(Site { root, settings })
    }

    pub async fn exists(&self) -> bool {
        self.root.exists().await
    }

    /// The headers of a response that has the whole of the file `key`, or of its sibling in `encoding`.
    pub(super) fn file_headers(
        &self,
        key: &[u8],
        validators: &Validators,
        encoding: Option<&str>,
    ) -> Rc<SharedHeaders> {
        let mut all = Headers::new();
        all.push_checked(b"ETag", validators.etag());
        all.append_formatted("Last-Modified", httpdate::HttpDate::from(validators.modified));
        for (name, value) in headers::matching(&self.settings.headers, Some(key)) {
            all.append(name, value);
        }
        // Also where there is no sibling: that spares looking for one, and one may yet appear.
        if self.settings.precompressed {
            all.push_checked(b"Vary", b"Accept-Encoding");
        }
        all.push_checked(b"Accept-Ranges", b"bytes");
        if all.get("content-type").is_none() {
            let essence = content_type::of(key);
            match self.settings.charset.as_ref().filter(|_| essence.starts_with("text/")) {
                Some(charset) => {
                    all.append_formatted(
                        "Content-Type",
                        format_args!("{essence}; charset={charset}"),
                    );
                }
                None => all.push_checked(b"Content-Type", essence.as_bytes()),
            }
        }
        if let Some(own) = content_type::own_encoding(key) {
            all.insert("Content-Encoding", own);
        }
        encoding.inspect(|encoding| all.append("Content-Encoding", encoding));
        SharedHeaders::new(&all)
    }
}
