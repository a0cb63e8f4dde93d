//! The operator's own pages, in place of the server's errors.

use std::io;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use bytes::Bytes;
use lapio::Buf;

use super::error_page::{error_page, wants_html};
use crate::error::{context, invalid};
use crate::handler::Handler;
use crate::message::{Request, Response};
use crate::{limits, reload};

/// A file to show for some statuses, parsed from `404=missing.html` or `403,5xx=sorry.html`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ErrorPage {
    statuses: Vec<RangeInclusive<u16>>,
    file: PathBuf,
}

/// An [`ErrorPage`] that has been read.
pub struct Page {
    statuses: Vec<RangeInclusive<u16>>,
    content_type: String,
    content: Bytes,
}

impl FromStr for ErrorPage {
    type Err = io::Error;

    fn from_str(typed: &str) -> io::Result<Self> {
        let range = |status: &str| match &*status.to_ascii_lowercase() {
            "4xx" => Some(400..=499),
            "5xx" => Some(500..=599),
            status => status.parse().ok().filter(|it| (400..600).contains(it)).map(|it| it..=it),
        };
        let page = typed.split_once('=').and_then(|(statuses, file)| {
            let statuses = statuses.split([',', ' ']).filter(|status| !status.is_empty());
            let statuses: Vec<_> = statuses.map(range).collect::<Option<_>>()?;
            let file = Some(file.trim()).filter(|file| !file.is_empty() && !statuses.is_empty())?;
            Some(ErrorPage { statuses, file: file.into() })
        });
        page.ok_or_else(|| {
            invalid("expected error statuses and a file, such as 403,5xx=sorry.html")
        })
    }
}

impl ErrorPage {
    /// With its file's name taken to start at `folder`.
    pub(crate) fn under(self, folder: &Path) -> Self {
        ErrorPage { file: folder.join(self.file), ..self }
    }

    pub(crate) async fn load(&self) -> io::Result<Page> {
        let content = read(&self.file).await.map_err(|error| {
            context(format_args!("cannot use the error page {}", self.file.display()), error)
        })?;
        let guess = mime_guess::from_path(&self.file).first_raw().unwrap_or("text/html");
        let is_utf8_text = guess.starts_with("text/") && str::from_utf8(&content).is_ok();
        let content_type = [guess, if is_utf8_text { "; charset=utf-8" } else { "" }].concat();
        Ok(Page { statuses: self.statuses.clone(), content_type, content })
    }
}

async fn read(file: &Path) -> io::Result<Bytes> {
    match reload::read(file).await? {
        content if content.len() <= limits::ERROR_PAGE_BYTES => {
            Ok(Bytes::copy_from_slice(&content))
        }
        _ => Err(invalid(format!("it is over {} MiB", limits::ERROR_PAGE_BYTES >> 20))),
    }
}

pub struct CustomErrors<H> {
    /// The last that has a status wins. With none, a browser gets the server's own page.
    pub pages: Vec<Arc<Page>>,
    /// The key of the folder that that page leads back to.
    pub home: String,
    pub inner: H,
}

impl<H: Handler> Handler for CustomErrors<H> {
    async fn handle(&self, request: &mut Request) -> Response {
        let mut response = self.inner.handle(request).await;
        // A backend's own errors mean something to its clients.
        if response.status.as_u16() >= 400 && !request.is_answered_by_backend {
            self.dress(request, &mut response);
        }
        response
    }
}

impl<H> CustomErrors<H> {
    /// Replaces the body, and keeps the headers that the status needs, such as `Retry-After`.
    pub fn dress(&self, request: &Request, response: &mut Response) {
        let has_status = |page: &&Arc<Page>| {
            page.statuses.iter().any(|it| it.contains(&response.status.as_u16()))
        };
        let is_plain =
            response.headers.get("content-type").is_some_and(|it| it.starts_with(b"text/plain"));
        if let Some(page) = self.pages.iter().rfind(has_status) {
            response.headers.remove("content-encoding");
            response.headers.insert("Content-Type", &page.content_type);
            response.body = Buf::from(page.content.clone()).into();
        } else if is_plain && wants_html(request) {
            let page = error_page(request, response.status, &self.home);
            page.headers
                .iter()
                .filter(|(name, _)| *name != "Retry-After")
                .for_each(|(name, value)| response.headers.insert(name, value));
            response.body = page.body;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_is_for_error_statuses_or_their_classes() {
        let page = ErrorPage { statuses: vec![403..=403, 500..=599], file: "a=b.html".into() };
        assert_eq!("403, 5XX = a=b.html".parse::<ErrorPage>().unwrap(), page);
        for typed in ["", "404", "404=", "=a", "200=a", "6xx=a", "404 a.html"] {
            assert!(typed.parse::<ErrorPage>().is_err(), "{typed}");
        }
    }
}
