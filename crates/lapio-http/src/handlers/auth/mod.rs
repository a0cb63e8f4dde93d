//! Basic authentication. A password is hashed off the loop, once, and then remembered.

mod htpasswd;

use std::cell::{Cell, RefCell};
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use hashlink::LruCache;
use http::StatusCode;
use sha2::{Digest, Sha256};

pub use self::htpasswd::Users;
use super::Exemption;
use super::jobs::Jobs;
use crate::error::{context, invalid};
use crate::handler::Handler;
use crate::limits;
use crate::message::syntax::split_once;
use crate::message::{Request, Response};
use crate::reload::{self, Reloadable};

/// Gives the subject of a request's client certificate, if that lets it in.
pub type CertificateCheck = Box<dyn Fn(&Request) -> Option<Rc<str>>>;

/// When a password file is read.
#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    /// A file with not one hash in it is taken to be the wrong file, and is refused.
    Start,
    /// Any file is taken, since refusing one would leave its users of before their access.
    Reload,
}

/// Warns of each line that lets nobody in. No message holds any of the file.
pub async fn load(path: &Path, occasion: Occasion) -> io::Result<Users> {
    // A variable is easily given the file's text in place of its name.
    if htpasswd::holds_a_hash(&path.to_string_lossy()) {
        return Err(invalid("cannot use the passwords: give their file's name, not its text"));
    }
    let name = path.display();
    let file = reload::read(path).await;
    let file =
        file.map_err(|error| context(format_args!("cannot use the passwords in {name}"), error))?;
    let (users, unreadable) = Users::parse(&file);
    let fault = |number| {
        format!("{name}: line {number} is not a name, a colon and a bcrypt, MD5 or SHA hash")
    };
    if let (Some(number), Occasion::Start) = (unreadable.first(), occasion)
        && !htpasswd::holds_a_hash(&String::from_utf8_lossy(&file))
    {
        return Err(invalid(format!(
            "cannot use the passwords in {}, nor is any other (write it with htpasswd -B)",
            fault(number)
        )));
    }
    for number in unreadable.iter().take(limits::REPORTED_LINES) {
        tracing::warn!("{}, so its user is denied (write it with htpasswd -B)", fault(number));
    }
    if let more @ 1.. = unreadable.len().saturating_sub(limits::REPORTED_LINES) {
        tracing::warn!("{name}: the same goes for {more} more lines");
    }
    if users.is_empty() {
        tracing::warn!("{name} has no users, so nobody can log in (add one with htpasswd -B)");
    }
    Ok(users)
}

pub fn challenge(realm: &str) -> Box<str> {
    let realm = realm.replace('\\', r"\\").replace('"', "\\\"");
    format!(r#"Basic realm="{realm}", charset="UTF-8""#).into()
}

/// Lets only the users of a password file through, and the holders of a certificate, where either is asked for.
pub struct Auth<H> {
    pub certificate: Option<CertificateCheck>,
    pub gate: Option<Rc<Gate>>,
    /// The value of `WWW-Authenticate`.
    pub challenge: Box<str>,
    pub is_exempt: Exemption,
    pub inner: H,
}

impl<H: Handler> Handler for Auth<H> {
    async fn handle(&self, request: &mut Request) -> Response {
        if let Some(check) = self.certificate.as_ref().filter(|_| !(self.is_exempt)(request)) {
            let Some(subject) = check(request) else {
                let advice = "403 Forbidden: this needs a trusted client certificate\n";
                return Response::from(advice).with_status(StatusCode::FORBIDDEN);
            };
            request.user.get_or_insert(subject);
        }
        if let Some(gate) = self.gate.as_ref().filter(|_| !(self.is_exempt)(request)) {
            match gate.check(request).await {
                Ok(Some(user)) => request.user = Some(user),
                Ok(None) => {
                    let refusal = Response::from(StatusCode::UNAUTHORIZED);
                    return refusal.with_header("WWW-Authenticate", &*self.challenge);
                }
                Err(status) => return status.into(),
            }
        }
        self.inner.handle(request).await
    }
}

/// Checks logins against one file, for one loop.
pub struct Gate {
    users: Arc<Reloadable<Users>>,
    /// The user for each accepted header, by its digest: no password is kept, and the time that a
    /// lookup takes says nothing about one.
    accepted: RefCell<LruCache<[u8; 32], Rc<str>>>,
    /// The version of the file that `accepted` was checked against.
    version: Cell<u64>,
    checks: Jobs,
}

impl Gate {
    pub fn new(users: Arc<Reloadable<Users>>) -> Self {
        Gate {
            users,
            accepted: RefCell::new(LruCache::new(limits::REMEMBERED_LOGINS)),
            version: Cell::new(0),
            checks: Jobs::new(limits::PASSWORD_CHECKS),
        }
    }

    /// The user that the `Authorization` header proves, if any.
    async fn check(&self, request: &Request) -> Result<Option<Rc<str>>, StatusCode> {
        let header = request.headers.joined("authorization");
        let Some(header) =
            header.as_deref().filter(|header| header.len() <= limits::CREDENTIAL_BYTES)
        else {
            return Ok(None);
        };
        let version = self.users.version();
        if self.version.replace(version) != version {
            self.accepted.borrow_mut().clear();
        }
        let id = Sha256::digest(header).into();
        if let Some(user) = self.accepted.borrow_mut().get(&id) {
            return Ok(Some(user.clone()));
        }
        let Some((name, password)) = credentials(header) else { return Ok(None) };
        let (user, current) = (Rc::<str>::from(&*name), self.users.get());
        let job = async { lapio::spawn_blocking(move || current.verify(&name, &password)).await };
        if !Box::pin(self.checks.run(request, job)).await?.unwrap_or(false) {
            return Ok(None);
        }
        if self.version.get() == version {
            self.accepted.borrow_mut().insert(id, user.clone());
        }
        Ok(Some(user))
    }
}

fn credentials(header: &[u8]) -> Option<(String, Vec<u8>)> {
    let (_, encoded) =
        split_once(header, b' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"basic"))?;
    let decoded = BASE64_STANDARD.decode(encoded.trim_ascii()).ok()?;
    let (name, password) = split_once(&decoded, b':')?;
    Some((str::from_utf8(name).ok()?.into(), password.into()))
}
