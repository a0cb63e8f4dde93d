//! The pages on the address for health checks and metrics.

use std::fmt;

use http::{Method, StatusCode};

use crate::handler::Handler;
use crate::message::{Request, Response};

/// A [`Handler`] that answers `/health` and `/metrics`, for a program with checks and counters of
/// its own.
pub struct Admin<Trouble, Metrics> {
    trouble: Trouble,
    metrics: Metrics,
}

impl<Trouble, Metrics> Admin<Trouble, Metrics>
where
    Trouble: AsyncFn() -> Option<&'static str>,
    Metrics: Fn() -> String,
{
    /// `trouble` says what is wrong, if anything is, and `/health` then answers 503 with that text.
    /// `metrics` gives the page that Prometheus reads.
    pub fn new(trouble: Trouble, metrics: Metrics) -> Self {
        Admin { trouble, metrics }
    }
}

impl<Trouble, Metrics> fmt::Debug for Admin<Trouble, Metrics> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admin").finish_non_exhaustive()
    }
}

impl<Trouble, Metrics> Handler for Admin<Trouble, Metrics>
where
    Trouble: AsyncFn() -> Option<&'static str> + 'static,
    Metrics: Fn() -> String + 'static,
{
    async fn handle(&self, request: &mut Request) -> Response {
        if !matches!(request.method, Method::GET | Method::HEAD) {
            return Response::from(StatusCode::METHOD_NOT_ALLOWED)
                .with_header("Allow", "GET, HEAD");
        }
        match request.path() {
            "/health" | "/healthz" => match (self.trouble)().await {
                Some(trouble) => Response::from(format!("{trouble}\n"))
                    .with_status(StatusCode::SERVICE_UNAVAILABLE),
                None => "ok\n".into(),
            },
            "/metrics" => {
                Response::ok("text/plain; version=0.0.4; charset=utf-8", (self.metrics)())
            }
            _ => Response::from("try /health or /metrics\n").with_status(StatusCode::NOT_FOUND),
        }
    }
}
