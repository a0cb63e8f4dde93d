//! Basic authentication. A password is hashed off the loop, once, and then remembered.

mod htpasswd;

use std::cell::{Cell, RefCell};
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use hashlink::LruCache;
use http::StatusCode;

pub use self::htpasswd::Users;
use super::Exemption;
use super::jobs::Jobs;
use crate::error::context;
use crate::handler::Handler;
use crate::limits;
use crate::message::syntax::split_once;
use crate::message::{Request, Response};
use crate::reload::{self, Reloadable};

pub async fn load(path: &Path) -> io::Result<Users> {
    let users = reload::read(path).await.and_then(|file| Users::parse(&file));
    users.map_err(|error| {
        context(format_args!("cannot use the passwords in {}", path.display()), error)
    })
}

/// Lets only the users of a password file through, if there is one.
pub struct Auth<H> {
    users: Option<Arc<Reloadable<Users>>>,
    is_exempt: Exemption,
    gate: Gate,
    inner: H,
}

impl<H> Auth<H> {
    pub fn new(users: Option<Arc<Reloadable<Users>>>, is_exempt: Exemption, inner: H) -> Self {
        Auth { users, is_exempt, gate: Gate::new(), inner }
    }
}

impl<H: Handler> Handler for Auth<H> {
    async fn handle(&self, request: &mut Request) -> Response {
        if let Some(users) = self.users.as_ref().filter(|_| !(self.is_exempt)(request)) {
            let header = request.headers.joined("authorization");
            match self.gate.check(users, header.as_deref()).await {
                Ok(Some(user)) => request.user = Some(user),
                Ok(None) => {
                    let challenge = r#"Basic realm="Restricted", charset="UTF-8""#;
                    let refusal = Response::from(StatusCode::UNAUTHORIZED);
                    return refusal.with_header("WWW-Authenticate", challenge);
                }
                Err(status) => return status.into(),
            }
        }
        self.inner.handle(request).await
    }
}

struct Gate {
    /// The user for each accepted header, by its digest: no password is kept, and the time that a
    /// lookup takes says nothing about one.
    accepted: RefCell<LruCache<[u8; 32], Rc<str>>>,
    /// The version of the file that `accepted` was checked against.
    version: Cell<u64>,
    checks: Jobs,
}

impl Gate {
    fn new() -> Self {
        Gate {
            accepted: RefCell::new(LruCache::new(limits::REMEMBERED_LOGINS)),
            version: Cell::new(0),
            checks: Jobs::new(limits::PASSWORD_CHECKS),
        }
    }

    /// The user that an `Authorization` header proves, if any.
    async fn check(
        &self,
        users: &Reloadable<Users>,
        header: Option<&[u8]>,
    ) -> Result<Option<Rc<str>>, StatusCode> {
        let Some(header) = header.filter(|header| header.len() <= limits::CREDENTIAL_BYTES) else {
            return Ok(None);
        };
        let version = users.version();
        if self.version.replace(version) != version {
            self.accepted.borrow_mut().clear();
        }
        let id = digest(&SHA256, header).as_ref().try_into().expect("SHA-256 gives 32 bytes");
        if let Some(user) = self.accepted.borrow_mut().get(&id) {
            return Ok(Some(user.clone()));
        }
        let Some((name, password)) = credentials(header) else { return Ok(None) };
        let (user, current) = (Rc::<str>::from(&*name), users.get());
        let job = async { lapio::spawn_blocking(move || current.verify(&name, &password)).await };
        if !Box::pin(self.checks.run(job)).await?.unwrap_or(false) {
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
