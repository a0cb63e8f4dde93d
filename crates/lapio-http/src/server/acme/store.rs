//! Keys and certificates on the disk. Each file is replaced in one step, and is its owner's alone.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, UNIX_EPOCH};

use http::Uri;
use lapio::fs::{self, File, OpenOptions};
use lapio::tls::Identity;
use lapio::{Buf, time};
use serde_json::{Value, json};

use crate::cache::secrets;
use crate::config::TlsFiles;
use crate::error::{context, invalid};
use crate::limits::acme as limits;
use crate::reload;
use crate::server::key_cache::KeyCache;

const ACCOUNT: &str = "account.key";

/// One authority's folder, so that a test server's certificates are never taken for real ones.
pub struct Store {
    pub folder: PathBuf,
    /// The files that the disk would not take, by name.
    unsaved: Mutex<HashMap<String, Buf>>,
}

/// An order for which a certificate may have been issued.
pub struct UnfinishedOrder {
    pub url: String,
    /// The certificate's, as PEM.
    pub key: String,
}

impl Store {
    pub async fn open(folder: &Path, server: &Uri) -> io::Result<Self> {
        let text = folder.to_string_lossy();
        let is_email = folder.extension().is_some()
            && folder.file_name().is_some_and(|name| name.as_encoded_bytes().contains(&b'@'));
        let is_folder = fs::metadata(folder).await.map(|it| it.is_dir());
        if !is_folder.unwrap_or(!is_email && !text.contains("://")) {
            return Err(invalid(format!("{text} is not a folder to keep certificates in")));
        }
        // Not `folder` itself, which may hold a site too.
        let all = folder.join("certificates");
        secrets::declare(&all).await;
        let authority = server.authority().map_or("", |it| it.as_str()).to_lowercase();
        let name = format!("{authority}{}", server.path().trim_end_matches('/'));
        let is_unsafe = |c: char| !c.is_ascii_alphanumeric() && !".-".contains(c);
        Ok(Store { folder: all.join(name.replace(is_unsafe, "_")), unsaved: Mutex::default() })
    }

    pub async fn create(&self) -> io::Result<()> {
        let all = self.folder.parent().expect("it was joined to one");
        let creating = async {
            fs::create_dir_all(all.parent().expect("it was joined to one")).await?;
            for folder in [all, &self.folder] {
                match fs::DirBuilder::new().mode(0o700).create(folder).await {
                    Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
                    _ => {}
                }
            }
            self.open_lock().await
        };
        creating.await.map_err(|error| self.cannot_write(error))?;
        secrets::declare(all).await;
        Ok(())
    }

    /// Keeps other processes from ordering, until the file is dropped.
    pub async fn lock(&self) -> io::Result<File> {
        self.create().await?;
        let locking = async {
            let file = self.open_lock().await?;
            file.lock().await.map(|()| file)
        };
        locking.await.map_err(|error| self.cannot_write(error))
    }

    /// A damaged one counts as none, since another can be had.
    pub async fn certificate(&self, name: &str) -> io::Result<Option<Identity>> {
        let file = certificate_file(name);
        let Some(text) = self.read(&file).await? else { return Ok(None) };
        let warn = |error: &_| tracing::warn!("{}: {error}", self.folder.join(&file).display());
        Ok(identity_for(name, &text).inspect_err(warn).ok())
    }

    pub async fn cached_certificate(
        &self,
        name: &str,
        keys: &KeyCache,
    ) -> io::Result<Option<Identity>> {
        let path = self.folder.join(certificate_file(name));
        let loading = async {
            match self.certificate(name).await {
                Ok(Some(identity)) => Ok(identity),
                nothing_to_keep => Err(nothing_to_keep),
            }
        };
        let files = TlsFiles { certificate: path.clone(), key: path };
        keys.get_or(&files, loading).await.map(Some).or_else(|outcome| outcome)
    }

    /// `pem` has both the chain and the key, so that no crash can leave one without the other.
    pub async fn save_certificate(&self, name: &str, pem: String) -> io::Result<()> {
        self.save(&certificate_file(name), pem).await
    }

    pub async fn account_key(&self) -> io::Result<Option<Buf>> {
        self.read(ACCOUNT).await
    }

    pub async fn save_account_key(&self, pem: String) {
        self.save_or_remember(ACCOUNT, pem).await;
    }

    /// `None` too if it is damaged or old.
    pub async fn unfinished_order(&self, name: &str) -> Option<UnfinishedOrder> {
        let order: Value =
            serde_json::from_slice(&self.read(&order_file(name)).await.ok()??).ok()?;
        let age = Duration::from_secs(seconds_now().abs_diff(order["placed"].as_u64()?));
        let (url, key) = (order["url"].as_str()?.into(), order["key"].as_str()?.into());
        (age < limits::UNFINISHED_ORDER).then_some(UnfinishedOrder { url, key })
    }

    pub async fn save_order(&self, name: &str, UnfinishedOrder { url, key }: UnfinishedOrder) {
        let order = json!({ "url": url, "placed": seconds_now(), "key": key });
        self.save_or_remember(&order_file(name), order.to_string()).await;
    }

    pub async fn forget_order(&self, name: &str) {
        self.unsaved().remove(&order_file(name));
        // One that stays is only downloaded again, until it is too old.
        let _ = fs::remove_file(self.folder.join(order_file(name))).await;
    }

    pub fn damaged_account_key(&self) -> io::Error {
        let path = self.folder.join(ACCOUNT);
        invalid(format!("{} is not a P-256 key (delete it, for a new account)", path.display()))
    }

    async fn read(&self, file: &str) -> io::Result<Option<Buf>> {
        if let Some(text) = self.unsaved().get(file) {
            return Ok(Some(text.clone()));
        }
        let path = self.folder.join(file);
        match reload::read(&path).await {
            Ok(text) => Ok(Some(text)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(context(format_args!("cannot read {}", path.display()), error)),
        }
    }

    /// A file keeps the mode that the operator has given it.
    async fn save(&self, file: &str, text: String) -> io::Result<()> {
        let path = self.folder.join(file);
        let is_new = fs::metadata(&path).await.is_err();
        fs::replace(&path, text).await.map_err(|error| self.cannot_write(error))?;
        if is_new {
            fs::set_permissions(&path, 0o600).await.map_err(|error| self.cannot_write(error))?;
        }
        Ok(())
    }

    /// For what the authority already has, and would be asked for again if it were lost.
    async fn save_or_remember(&self, file: &str, text: String) {
        self.unsaved().remove(file);
        if let Err(error) = self.save(file, text.clone()).await {
            tracing::error!("{error}; {file} is kept in memory");
            self.unsaved().insert(file.into(), text.into());
        }
    }

    fn unsaved(&self) -> MutexGuard<'_, HashMap<String, Buf>> {
        self.unsaved.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn open_lock(&self) -> io::Result<File> {
        OpenOptions::new().write(true).create(true).mode(0o600).open(self.folder.join("lock")).await
    }

    fn cannot_write(&self, error: io::Error) -> io::Error {
        context(format_args!("cannot keep certificates in {}", self.folder.display()), error)
    }
}

fn certificate_file(name: &str) -> String {
    format!("{name}.pem")
}

fn order_file(name: &str) -> String {
    format!("{name}.order")
}

fn seconds_now() -> u64 {
    time::system_time().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

pub fn identity_for(name: &str, pem: &[u8]) -> io::Result<Identity> {
    let identity = Identity::from_pem(pem, pem)?;
    match identity.names().iter().any(|it| it.eq_ignore_ascii_case(name)) {
        true => Ok(identity),
        false => Err(invalid(format!("the certificate is not for {name}"))),
    }
}
