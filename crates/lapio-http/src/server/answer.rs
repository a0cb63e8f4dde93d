//! The last step of a rule, where its response comes from.

use std::rc::Rc;

use http::{Method, StatusCode};

use super::folders::Files;
use crate::config::Fixed;
use crate::conn::upstream::Upstream;
use crate::handler::Handler;
use crate::handlers::proxy::Proxy;
use crate::handlers::redirect::Redirect;
use crate::handlers::relay::Relay;
use crate::handlers::{Erased, headers, path};
use crate::message::{Request, Response};

pub enum Answer {
    Files(Files),
    /// One file of a folder, by its target there. With a depth, only a path of that many names gets it.
    File(Files, Box<str>, Option<usize>),
    /// For what is not in the folder, if there is one.
    Backends(Option<Files>, Proxy<Relay<Upstream>>),
    Php(Files, Proxy<Relay<Upstream>>),
    Redirect(Redirect),
    /// With its type.
    Fixed(Fixed, Box<str>),
    Status(StatusCode),
    Own(Rc<dyn Erased>),
}

impl Handler for Answer {
    async fn handle(&self, request: &mut Request) -> Response {
        match self {
            Answer::Files(files) => files.handle(request).await,
            Answer::File(files, target, depth) => {
                let is_below = |depth| !path::without_names(request.path(), depth).is_empty();
                let is_below = depth.is_some_and(is_below) && request.path() != "/";
                if is_below || request.set_target(&**target).is_err() {
                    return StatusCode::NOT_FOUND.into();
                }
                files.handle(request).await
            }
            Answer::Backends(files, proxy) => {
                if let Some(files) = files.as_ref().filter(|_| may_be_for_a_file(request))
                    && let response = files.handle(request).await
                    && !is_no_file(response.status)
                {
                    return response;
                }
                proxy.handle(request).await
            }
            Answer::Php(files, php) => run_or_send(files, php, request).await,
            Answer::Redirect(redirect) => redirect.answer(request),
            Answer::Fixed(fixed, content_type) => fixed.answer(request, content_type),
            Answer::Status(status) => (*status).into(),
            Answer::Own(handler) => {
                headers::add_vouched(request);
                let response = handler.answer(request).await;
                // Like a backend's, its errors mean something to its clients.
                request.is_answered_by_backend = true;
                response
            }
        }
    }
}

async fn run_or_send(files: &Files, php: &impl Handler, request: &mut Request) -> Response {
    let Some(script) = files.script_for(request).await else { return files.handle(request).await };
    request.extensions.insert(script);
    php.handle(request).await
}

fn may_be_for_a_file(request: &Request) -> bool {
    let is_websocket = request.headers.get("sec-websocket-version").is_some();
    matches!(request.method, Method::GET | Method::HEAD) && !is_websocket
}

/// A folder's name is no file either, so the backend keeps its own routes.
fn is_no_file(status: StatusCode) -> bool {
    matches!(status.as_u16(), 301 | 302 | 400 | 404)
}
