//! The pages on the address for health checks and metrics.

use http::{Method, StatusCode};

use crate::handler::Handler;
use crate::message::{Request, Response};

pub struct Admin<Trouble, Metrics> {
    /// Says what is wrong, if anything is.
    pub trouble: Trouble,
    /// Gives the page that Prometheus reads.
    pub metrics: Metrics,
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
