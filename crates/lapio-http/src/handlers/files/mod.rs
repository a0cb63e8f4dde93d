//! Serves a folder: finds the file, the page or the redirect that a path stands for.

mod charset;
mod conditions;
mod content_type;
pub mod encoding;
mod listing;
mod neighbours;
mod notes;
mod range;
mod represent;
mod scripts;
mod siblings;
mod site;
mod unpack;

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use http::{Method, StatusCode};

use self::listing::{Folder, Listings};
pub use self::neighbours::{Neighbour, Neighbours, Place};
use self::notes::Notes;
pub use self::site::{Settings, Site};
use self::unpack::Verdicts;
use super::error_page::{error_page, wants_html};
use super::path::{self, Target};
use super::{headers, open_files, redirect};
use crate::cache::{Cache, Content, Fault, Kind, View};
use crate::counters::Counters;
use crate::handler::Handler;
use crate::message::{Headers, Request, Response};

const ALLOW: &str = "GET, HEAD, OPTIONS";

pub struct Files {
    site: Arc<Site>,
    view: View<Notes>,
    shared: Rc<Shared>,
    /// `None` if the site has no other rule, or nothing here needs to know.
    place: Option<Place>,
}

/// What the file handlers of one loop have in common, so that its limits hold for them together.
struct Shared {
    cache: Rc<Cache<Notes>>,
    listings: Listings,
    verdicts: Verdicts,
}

thread_local! {
    static SHARED: RefCell<Vec<Weak<Shared>>> = const { RefCell::new(Vec::new()) };
}

type File = Content<Notes>;
/// An error is the status of an error page.
type Answer = Result<Response, StatusCode>;

impl Handler for Files {
    async fn handle(&self, request: &mut Request) -> Response {
        if let Some(response) = without_file(&request.method) {
            return response;
        }
        let answer = match &path::decode(request.path()) {
            Some(target) if is_challenge(target) => {
                // It needs no password, so it must not get the site's own page for a 404.
                let key = path::strip_base(&target.key, self.settings().base_path.as_bytes());
                let file = Box::pin(self.file(request, key.unwrap_or(&target.key))).await;
                return file.and_then(|file| file.ok_or(StatusCode::NOT_FOUND)).into();
            }
            Some(target) => self.route(request, target).await,
            None => Box::pin(self.app_route(request)).await,
        };
        match answer {
            Ok(response) if open_files::hold(request, &response) => response,
            Ok(response) => {
                drop(response);
                Box::pin(open_files::answer_in_turn(self, request)).await
            }
            Err(status) => Box::pin(self.error(request, status)).await,
        }
    }
}

fn status_of(fault: Fault) -> StatusCode {
    match fault {
        Fault::Hidden => StatusCode::NOT_FOUND,
        Fault::Forbidden => StatusCode::FORBIDDEN,
        Fault::Busy => StatusCode::SERVICE_UNAVAILABLE,
        Fault::Failed => StatusCode::INTERNAL_SERVER_ERROR,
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
    /// The handlers of a loop that are given the same `counters` share a cache, with the limits of
    /// the latest.
    pub fn new(site: Arc<Site>, place: Option<Place>, counters: Arc<Counters>) -> Self {
        let shared = SHARED.with_borrow_mut(|all| {
            all.retain(|shared| shared.strong_count() > 0);
            let known =
                all.iter().filter_map(Weak::upgrade).find(|it| it.cache.counts_in(&counters));
            known.unwrap_or_else(|| {
                let shared = Rc::new(Shared {
                    cache: Cache::new(counters),
                    listings: Listings::new(),
                    verdicts: Verdicts::new(),
                });
                all.push(Rc::downgrade(&shared));
                shared
            })
        });
        shared.cache.set_limits(&site.settings.limits);
        Files {
            view: View::new(&shared.cache, site.root.clone(), site.clone()),
            site,
            shared,
            place,
        }
    }

    /// Whether a request's answer gives nothing away, and so needs neither TLS nor a password. A
    /// browser never sends a password with a preflight.
    pub fn is_open_to_all(request: &Request) -> bool {
        !matches!(request.method, Method::GET | Method::HEAD)
            || path::decode(request.path()).is_some_and(|target| is_challenge(&target))
    }

    fn settings(&self) -> &Settings {
        &self.site.settings
    }

    async fn route(&self, request: &Request, target: &Target) -> Answer {
        let settings = self.settings();
        let Some(key) = path::strip_base(&target.key, settings.base_path.as_bytes()) else {
            return self.outside_base(target);
        };
        if target.trailing_slash
            && let Some(response) = self.index(request, key).await?
        {
            return Ok(response);
        }
        let entry = self.view.lookup(key).await.map_err(status_of)?;
        match (&entry.kind, target.trailing_slash) {
            (Kind::File(content), false) => return self.negotiate(request, key, content).await,
            (Kind::File(_), true) | (Kind::Script(_), _) => return Err(StatusCode::NOT_FOUND),
            (Kind::Folder(folder), true) if settings.list => {
                let folder = Folder {
                    site: self.site.clone(),
                    place: self.place.clone(),
                    key: key.into(),
                    real: folder.real.clone(),
                    count: folder.count.clone(),
                };
                return Box::pin(self.listing(request, key, folder)).await;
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
                // Relative, so that it also works behind a proxy that takes a prefix off the path.
                let name = path::encode(path::names(&target.key).next_back().unwrap_or_default());
                return Ok(redirect::moved_to(format_args!(
                    "{name}/{}",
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

    /// The top of the host leads to the site. The redirect is temporary, since the site may move.
    fn outside_base(&self, target: &Target) -> Answer {
        let base = self.settings().base_path.trim_start_matches('/');
        let found = Response::from(StatusCode::FOUND);
        let found =
            found.with_formatted("Location", format_args!("{}/", path::encode(base.as_bytes())));
        if target.key.is_empty() { Ok(found) } else { Err(StatusCode::NOT_FOUND) }
    }

    async fn listing(&self, request: &Request, key: &[u8], folder: Folder) -> Answer {
        let page = self.shared.listings.list(folder, request).await;
        let page = page.map_err(|error| status_of(self.view.report(key, &error)))?;
        let mut response = Response::ok("text/html; charset=utf-8", page);
        let rules = headers::for_page(&self.settings().headers, Some(&path::join(&[key, b"/"])));
        rules.for_each(|(name, value)| response.headers.append(name, value));
        Ok(response)
    }

    /// The answer to a path that can name no file, but may be one of an app's routes.
    async fn app_route(&self, request: &Request) -> Answer {
        let (settings, target) = (self.settings(), path::decode_route(request.path()));
        let target = target.filter(|_| settings.spa).ok_or(StatusCode::BAD_REQUEST)?;
        path::strip_base(&target.key, settings.base_path.as_bytes())
            .ok_or(StatusCode::NOT_FOUND)?;
        self.app_shell(request, &target).await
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
        match self.view.lookup(key).await.map_err(status_of)?.content() {
            Some(content) => self.negotiate(request, key, content).await.map(Some),
            None => Ok(None),
        }
    }

    async fn error(&self, request: &Request, status: StatusCode) -> Response {
        if status == StatusCode::NOT_FOUND
            && let Ok(entry) = self.view.lookup(b"/404.html").await
            && let Some(page) = entry.content()
        {
            // Not the page's own rules, which may let caches keep it for a year.
            let own = Headers::from(page.notes.plain.whole.clone());
            let response = Response::new(status).with_body(page.body.clone());
            return response
                .with_header("Content-Type", own.get("content-type").unwrap_or_default());
        }
        error_page(request, status, &self.settings().base_path)
    }
}
