//! Which certificates to keep, where, and from whom.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use http::Uri;
use lapio::tls::Identity;
use lapio::tls::rustls::ClientConfig;

use super::store::Store;
use crate::conn::upstream;
use crate::error::invalid;
use crate::handlers::sites::Host;
use crate::server::key_cache::KeyCache;

/// Automatic HTTPS.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Where keys and certificates are kept.
    pub folder: PathBuf,
    /// The URL of the authority's directory.
    pub server: String,
    /// Where the authority can reach the operator.
    pub email: Option<String>,
    /// Who vouches for `server`, in place of the system's authorities.
    pub ca: Option<PathBuf>,
}

/// Settings that have been checked.
pub struct Plan {
    pub(super) server: Uri,
    pub(super) contact: Option<String>,
    pub(super) tls: Arc<ClientConfig>,
    pub(super) store: Store,
    /// Each name, with the certificate that it has.
    pub(super) names: BTreeMap<String, Option<Identity>>,
}

impl Plan {
    /// For those of `hosts` that none of `given` covers. It writes nothing, and connects to nobody.
    pub async fn open(
        settings: &Settings,
        hosts: &[&Host],
        given: &[Identity],
        keys: &KeyCache,
    ) -> io::Result<Self> {
        let server = server_url(&settings.server)?;
        let contact = settings.email.as_deref().map(contact_url).transpose()?;
        let store = Store::open(&settings.folder, &server).await?;
        let mut names = BTreeMap::new();
        for name in wanted_names(hosts, given)? {
            let stored = store.cached_certificate(&name, keys).await?;
            names.insert(name, stored);
        }
        let tls = upstream::client_tls(settings.ca.as_deref()).await?;
        Ok(Plan { server, contact, tls, store, names })
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.names.keys()
    }
}

fn server_url(typed: &str) -> io::Result<Uri> {
    let url = typed.trim().parse().ok().filter(|url| authority_of(url).is_ok());
    url.ok_or_else(|| invalid(format!("{typed:?} is not the https:// URL of an ACME directory")))
}

pub(super) fn authority_of(url: &Uri) -> io::Result<upstream::Address> {
    match (url.scheme_str(), url.authority()) {
        (Some("https"), Some(authority)) => format!("https://{authority}").parse(),
        _ => Err(invalid(format!("{url} is not an https:// URL"))),
    }
}

fn contact_url(typed: &str) -> io::Result<String> {
    let address = typed.trim().trim_start_matches("mailto:");
    let is_part = |part: &str| !part.is_empty() && !part.contains([' ', ',', '<', '>', '?', '@']);
    match address.split_once('@') {
        Some((user, host)) if is_part(user) && is_part(host) => Ok(format!("mailto:{address}")),
        _ => Err(invalid(format!("{typed:?} is not one email address such as me@example.com"))),
    }
}

/// Addresses, and names such as `localhost`, are left out: an authority would refuse them.
fn wanted_names(hosts: &[&Host], given: &[Identity]) -> io::Result<Vec<String>> {
    let is_public = |name: &String| name.contains('.') && name.parse::<IpAddr>().is_err();
    let mut public: Vec<_> = hosts.iter().filter(|host| is_public(&host.to_string())).collect();
    if public.is_empty() {
        return Err(invalid(
            "automatic HTTPS needs a site with a public name, such as example.com",
        ));
    }
    let covered = given.iter().flat_map(Identity::names).map(|name| name.to_ascii_lowercase());
    let covered: HashSet<_> = covered.collect();
    public.retain(|host| !host.certified_names().any(|name| covered.contains(&name)));
    let names: Vec<_> = public.iter().map(ToString::to_string).collect();
    match names.iter().find(|name| name.starts_with('*')) {
        Some(wildcard) => Err(invalid(format!(
            "automatic HTTPS cannot prove {wildcard}: list its names, or give it a certificate"
        ))),
        None => Ok(names),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wanted(hosts: &[&str], given: &[&str]) -> io::Result<Vec<String>> {
        let identity = |name: &&str| {
            let made = rcgen::generate_simple_self_signed([name.to_string()]).unwrap();
            Identity::from_pem(made.cert.pem(), made.signing_key.serialize_pem()).unwrap()
        };
        let hosts: Vec<Host> = hosts.iter().map(|host| host.parse().unwrap()).collect();
        wanted_names(&Vec::from_iter(&hosts), &Vec::from_iter(given.iter().map(identity)))
    }

    #[test]
    fn only_public_names_that_have_no_certificate_are_asked_for() {
        let hosts = ["A.test.", "localhost", "127.0.0.1", "::1", "*.b.test", "x.b.test", "c.test"];
        assert_eq!(wanted(&hosts, &["*.b.test", "c.test"]).unwrap(), ["a.test"]);
        assert!(wanted(&hosts, &[]).unwrap_err().to_string().contains("cannot prove *.b.test"));
        assert!(wanted(&["localhost"], &[]).unwrap_err().to_string().contains("public name"));
    }

    #[test]
    fn an_address_is_read_as_people_write_it() {
        for typed in ["me@a.test", " mailto:me@a.test\n"] {
            assert_eq!(contact_url(typed).unwrap(), "mailto:me@a.test");
        }
        for typed in ["", "me", "me@", "Me <me@a.test>", "a@a.test,b@a.test"] {
            assert!(contact_url(typed).is_err(), "{typed}");
        }
    }
}
