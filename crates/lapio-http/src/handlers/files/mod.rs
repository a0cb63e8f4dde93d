//! Serves a folder: finds the file, the page or the redirect that a path stands for.

mod conditions;
mod content_type;
mod encoding;
mod listing;
mod range;
mod represent;
mod site;
mod store;

use std::rc::Rc;
use std::sync::Arc;

use http::{Method, StatusCode};

pub use self::site::{Settings, Site};
use self::store::{Kind, Store};
use super::error_page::{error_page, wants_html};
use super::jobs::Jobs;
use super::path::{self, Target};
use super::{headers, redirect};
use crate::counters::Counters;
use crate::handler::Handler;
use crate::limits;
use crate::message::{Headers, Request, Response};

const ALLOW: &str = "GET, HEAD, OPTIONS";

pub struct Files {
    site: Arc<Site>,
    store: Rc<Store>,
    listings: Jobs,
}

/// An error is the status of a plain response.
type Answer = Result<Response, StatusCode>;

impl Handler for Files {
    async fn handle(&self, request: &mut Request) -> Response {
        if let Some(response) = without_file(&request.method) {
            return response;
        }
        let Some(target) = path::decode(request.path()) else {
            return StatusCode::BAD_REQUEST.into();
        };
        if is_challenge(&target) {
            let file = Box::pin(self.file(request, &target.key)).await;
            return file.and_then(|file| file.ok_or(StatusCode::NOT_FOUND)).into();
        }
        match self.route(request, &target).await {
            Err(StatusCode::NOT_FOUND) => {
                self.not_found().await.unwrap_or_else(|status| error_page(request, status, "/"))
            }
            answer => answer.into(),
        }
    }
}

/// The response to a method that gets no file.
fn without_file(method: &Method) -> Option<Response> {
    let allowing = |status| Response::from(status).with_header("Allow", ALLOW);
    match *method {
        Method::GET | Method::HEAD => None,
        Method::OPTIONS => Some(allowing(StatusCode::NO_CONTENT)),
        Method::POST
        | Method::PUT
        | Method::DELETE
        | Method::PATCH
        | Method::TRACE
        | Method::CONNECT => Some(allowing(StatusCode::METHOD_NOT_ALLOWED)),
        _ => Some(StatusCode::NOT_IMPLEMENTED.into()),
    }
}

/// A certificate authority asks for these over plain HTTP, at the top of the host, with no password.
fn is_challenge(target: &Target) -> bool {
    target.key.starts_with(b"/.well-known/acme-challenge/") && !target.trailing_slash
}

impl Files {
    pub fn new(site: Arc<Site>, counters: Arc<Counters>) -> Self {
        let store = Store::new(site.clone(), counters);
        Files { site, store, listings: Jobs::new(limits::LISTINGS) }
    }

    /// Whether a request's answer gives nothing away, and so needs neither TLS nor a password. A
    /// browser never sends a password with a preflight.
    pub fn is_open_to_all(request: &Request) -> bool {
        !matches!(request.method, Method::GET | Method::HEAD)
            || path::decode(request.path()).is_none_or(|target| is_challenge(&target))
    }

    fn settings(&self) -> &Settings {
        &self.site.settings
    }

    async fn route(&self, request: &Request, target: &Target) -> Answer {
        let settings = self.settings();
        let key = path::strip_base(&target.key, settings.base_path.as_bytes());
        let key = key.ok_or(StatusCode::NOT_FOUND)?;
        if target.trailing_slash
            && let Some(response) = self.index(request, key).await?
        {
            return Ok(response);
        }
        let entry = self.store.lookup(key).await?;
        match (&entry.kind, target.trailing_slash) {
            (Kind::File(content), false) => return self.negotiate(request, key, content).await,
            (Kind::File(_), true) => return Err(StatusCode::NOT_FOUND),
            (Kind::Folder(real), true) if settings.list => {
                let page =
                    listing::page(&self.site, &self.listings, key, real, request.query_with_mark());
                let page =
                    Box::pin(page).await?.map_err(|error| self.store.status_of(key, &error))?;
                let mut response = Response::ok("text/html; charset=utf-8", page);
                let rules = headers::for_page(&settings.headers, Some(&path::join(&[key, b"/"])));
                rules.for_each(|(name, value)| response.headers.append(name, value));
                return Ok(response);
            }
            _ => {}
        }
        if !target.trailing_slash {
            // Before the redirect, since site generators write `blog.html` beside `blog/`.
            if settings.clean_urls
                && !key.is_empty()
                && let Some(response) = self.file(request, &path::join(&[key, b".html"])).await?
            {
                return Ok(response);
            }
            if let Kind::Folder(_) = entry.kind {
                // Built from the key, which has no empty name, so it cannot start with `//`.
                let folder = path::encode(&target.key);
                return Ok(redirect::moved_to(format_args!(
                    "{folder}/{}",
                    request.query_with_mark()
                )));
            }
        }
        if settings.spa {
            self.app_shell(request, target).await
        } else {
            Err(StatusCode::NOT_FOUND)
        }
    }

    /// The root's index file, for what looks like a page. A missing script or image stays a 404.
    async fn app_shell(&self, request: &Request, target: &Target) -> Answer {
        let has_extension = !target.trailing_slash && path::extension(&target.key).is_some();
        if has_extension && !wants_html(request) {
            return Err(StatusCode::NOT_FOUND);
        }
        let response = self
            .index(request, self.settings().spa_folder.as_bytes())
            .await?
            .ok_or(StatusCode::NOT_FOUND)?;
        Ok(if has_extension { response.with_header("Vary", "Accept") } else { response })
    }

    async fn index(
        &self,
        request: &Request,
        folder: &[u8],
    ) -> Result<Option<Response>, StatusCode> {
        for name in &self.settings().index {
            let key = path::join(&[folder, b"/", name.as_bytes()]);
            if let Some(response) = self.file(request, &key).await? {
                return Ok(Some(response));
            }
        }
        Ok(None)
    }

    /// `None` unless `key` is a file.
    async fn file(&self, request: &Request, key: &[u8]) -> Result<Option<Response>, StatusCode> {
        match self.store.lookup(key).await?.content() {
            Some(content) => self.negotiate(request, key, content).await.map(Some),
            None => Ok(None),
        }
    }

    async fn not_found(&self) -> Answer {
        let entry = self.store.lookup(b"/404.html").await.ok();
        let page = entry.as_ref().and_then(|entry| entry.content()).ok_or(StatusCode::NOT_FOUND)?;
        // Not the page's own rules, which may let caches keep it for a year.
        let own = Headers::from(page.headers.clone());
        let response = Response::new(StatusCode::NOT_FOUND).with_body(page.body.clone());
        Ok(response.with_header("Content-Type", own.get("content-type").unwrap_or_default()))
    }
}
