//! The service that `forward-auth` names.

use std::io;
use std::str::FromStr;

use super::Backend;
use crate::error::invalid;
use crate::handlers::headers;
use crate::message::syntax::is_target;

/// Where to ask whether a request is let in, parsed from a URL such as `http://127.0.0.1:4180/oauth2/auth`,
/// or from `unix:/run/auth.sock:/verify`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AuthService {
    pub(crate) backend: Backend,
    pub(crate) target: String,
}

impl FromStr for AuthService {
    type Err = io::Error;

    fn from_str(typed: &str) -> io::Result<Self> {
        let typed = typed.trim();
        headers::refuse_variables(typed, "the service is told the request's URL in headers")?;
        let (backend, target) = match (typed.strip_prefix("unix:"), typed.split_once("://")) {
            (Some(path), _) => {
                path.find(":/").map_or((typed, ""), |at| (&typed[..5 + at], &path[at + 1..]))
            }
            (_, Some((scheme, rest))) => {
                typed.split_at(scheme.len() + 3 + rest.find(['/', '?']).unwrap_or(rest.len()))
            }
            _ => return Err(invalid("expected a URL such as http://127.0.0.1:4180/oauth2/auth")),
        };
        let target = format!("/{}", target.strip_prefix('/').unwrap_or(target));
        match is_target(target.as_bytes()) {
            true => Ok(AuthService { backend: backend.parse()?, target }),
            false => Err(invalid("a URL has no spaces")),
        }
    }
}
