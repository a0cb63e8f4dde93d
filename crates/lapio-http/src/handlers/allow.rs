//! Keeps a path to some addresses, or to the backends that hand requests over to it.

use http::StatusCode;

use crate::clients::Network;
use crate::handler::Handler;
use crate::message::{Request, Response};

pub struct Allow<H> {
    /// With none, any address is let in.
    pub networks: Box<[Network]>,
    pub is_internal: bool,
    pub inner: H,
}

impl<H: Handler> Handler for Allow<H> {
    async fn handle(&self, request: &mut Request) -> Response {
        let has_client = |network: &Network| network.contains(request.peer.ip());
        if self.is_internal && !request.routing.is_handed_over {
            StatusCode::NOT_FOUND.into()
        } else if !self.networks.is_empty() && !self.networks.iter().any(has_client) {
            StatusCode::FORBIDDEN.into()
        } else {
            self.inner.handle(request).await
        }
    }
}
