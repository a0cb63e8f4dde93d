//! What to serve, and how.

use std::io;
use std::path::PathBuf;

use crate::error::invalid;
use crate::handlers::headers::HeaderRule;
use crate::handlers::path;
use crate::limits::Limits;
use crate::message::syntax::is_token;

/// The settings of a [`FileServer`](crate::FileServer). Start from [`Config::new`], and set fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The folder to serve. If it is a symlink, each request sees where it points at that moment.
    pub root: PathBuf,
    /// The URL path at which the root appears. `/` by default.
    pub base_path: String,
    /// The files that stand for their folder, in order of preference. `index.html` by default.
    pub index: Vec<String>,
    /// List folders that have no index file.
    pub list: bool,
    /// Answer with the root's index file where a page is not found, for a single-page app.
    pub spa: bool,
    /// Serve `about.html` at `/about`.
    pub clean_urls: bool,
    /// Serve `.br`, `.zst` and `.gz` files in place of their original. On by default.
    pub precompressed: bool,
    /// Serve names that start with a dot. `/.well-known/` is always served.
    pub dotfiles: bool,
    /// Follow symlinks that lead out of the root.
    pub external_symlinks: bool,
    /// The `charset` in the type of a text file. `utf-8` by default. With `None`, each page says its own.
    pub charset: Option<String>,
    /// Headers to add.
    pub headers: Vec<HeaderRule>,
    /// The origins whose pages may read the files, such as `https://example.com`, or `*` for all.
    pub cors: Vec<String>,
    /// An htpasswd file, whose users alone are served.
    pub htpasswd: Option<PathBuf>,
    /// The certificate for HTTPS. With one, plain HTTP is redirected.
    pub tls: Option<TlsFiles>,
    /// Where requests are logged. Off by default.
    pub access_log: AccessLog,
    /// How requests are logged.
    pub log_format: LogFormat,
    /// Deadlines and sizes.
    pub limits: Limits,
}

/// The settings of an [`HttpServer`](crate::HttpServer). Start from the default, and set fields.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct HttpConfig {
    /// The certificate for HTTPS. With one, each address speaks both TLS and plain HTTP.
    pub tls: Option<TlsFiles>,
    /// Where requests are logged. Off by default.
    pub access_log: AccessLog,
    /// How requests are logged.
    pub log_format: LogFormat,
    /// Deadlines and sizes.
    pub limits: Limits,
}

/// The PEM files of a certificate. Both may name the same file.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TlsFiles {
    /// The server's certificate, followed by its chain.
    pub certificate: PathBuf,
    /// The private key, not encrypted: PKCS #8, PKCS #1 or SEC1.
    pub key: PathBuf,
}

impl TlsFiles {
    /// Names the files. They are read when the server is opened, and at each reload.
    pub fn new(certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        TlsFiles { certificate: certificate.into(), key: key.into() }
    }
}

/// Where requests are logged.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum AccessLog {
    /// Nowhere.
    #[default]
    Off,
    /// To standard output.
    Stdout,
    /// At the end of a file, which a reload opens again.
    File(PathBuf),
}

/// The form of a line in the access log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum LogFormat {
    /// The combined format of Apache and nginx.
    #[default]
    Combined,
    /// One JSON object a line.
    Json,
}

impl Config {
    /// Serves `root` with the defaults.
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Config {
            root: root.into(),
            base_path: "/".into(),
            index: vec!["index.html".into()],
            list: false,
            spa: false,
            clean_urls: false,
            precompressed: true,
            dotfiles: false,
            external_symlinks: false,
            charset: Some("utf-8".into()),
            headers: Vec::new(),
            cors: Vec::new(),
            htpasswd: None,
            tls: None,
            access_log: AccessLog::Off,
            log_format: LogFormat::Combined,
            limits: Limits::default(),
        }
    }

    /// Checks the settings, and puts them in the one form that the server compares with.
    pub(crate) fn normalized(mut self) -> io::Result<Self> {
        let base = path::decode(&format!("/{}", self.base_path))
            .filter(|_| !self.base_path.contains("://") && !self.base_path.contains(['?', '#']))
            .and_then(|base| String::from_utf8(base.key.to_vec()).ok());
        self.base_path = base.ok_or_else(|| {
            invalid(format!("the base path {:?} is not a path such as /docs", self.base_path))
        })?;
        let is_name = |name: &&String| !matches!(&name[..], "" | "." | "..") && !name.contains('/');
        if let Some(name) = self.index.iter().find(|name| !is_name(name)) {
            return Err(invalid(format!("the index {name:?} is not a name such as index.html")));
        }
        if let Some(name) = self.charset.as_ref().filter(|name| !is_token(name.as_bytes())) {
            return Err(invalid(format!("the charset {name:?} is not a name such as utf-8")));
        }
        self.cors =
            self.cors.iter().map(|origin| normalized_origin(origin)).collect::<Result<_, _>>()?;
        Ok(self)
    }
}

/// An origin as browsers send it: in lower case, with no slash at the end and no default port.
fn normalized_origin(typed: &str) -> io::Result<String> {
    let origin = typed.trim().trim_end_matches('/').to_ascii_lowercase();
    let is_host = |host: &str| host.bytes().all(|b| b.is_ascii_graphic() && !b"/*,".contains(&b));
    let default_port = match origin.split_once("://") {
        None if origin == "*" => "",
        Some(("https", host)) if is_host(host) => ":443",
        Some(("http", host)) if is_host(host) => ":80",
        Some((_, host)) if is_host(host) => "",
        _ => {
            let expected = "an origin such as https://example.com, or *";
            return Err(invalid(format!("{typed:?} is not {expected}")));
        }
    };
    Ok(origin.strip_suffix(default_port).unwrap_or(&origin).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_base_path_may_be_typed_in_any_usual_way() {
        let base = |typed: &str| {
            let config = Config { base_path: typed.into(), ..Config::new(".") };
            config.normalized().map(|config| config.base_path).ok()
        };
        for typed in ["my app", "/my app", "my%20app/", "/my app/"] {
            assert_eq!(base(typed).as_deref(), Some("/my app"), "{typed}");
        }
        assert_eq!(base("/").as_deref(), Some(""));
        assert_eq!(base("../app"), None);
        assert_eq!(base("https://example.com/app"), None);
    }

    #[test]
    fn origins_take_the_form_that_browsers_send() {
        assert_eq!(normalized_origin(" HTTPS://Example.com:443/").unwrap(), "https://example.com");
        assert_eq!(normalized_origin("http://localhost:8080").unwrap(), "http://localhost:8080");
        assert_eq!(normalized_origin("*").unwrap(), "*");
        for typed in ["example.com", "https://example.com/app", "https://*.example.com", "https://"]
        {
            assert!(normalized_origin(typed).is_err(), "{typed}");
        }
    }
}
