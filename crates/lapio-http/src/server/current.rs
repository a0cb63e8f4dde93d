//! The handler that a loop gives its connections, which follows changes of the configuration.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use super::HttpServer;
use super::opened::Opened;
use super::pipeline::{Builder, Pipeline};
use crate::handler::Handler;
use crate::handlers::Erased;
use crate::message::{Request, Response};
use crate::reload::Reloadable;

/// The pipeline of the newest configuration. A request that has begun keeps the one that it began in.
pub struct Current {
    opened: Arc<Reloadable<Opened>>,
    version: Cell<u64>,
    pipeline: RefCell<Rc<Pipeline>>,
    /// Whether the pipeline would pass a request straight to the program's handler: without TLS, and with.
    is_bare: Cell<[bool; 2]>,
    builder: RefCell<Builder>,
}

/// A program's handler in the pipeline. Settings that are not used cost it nothing.
pub struct Hosted<H> {
    own: Rc<H>,
    current: Current,
}

impl Current {
    pub fn new(server: &HttpServer, own: Option<Rc<dyn Erased>>) -> Self {
        let (opened, mut builder) =
            (server.opened.clone(), Builder::new(server.shared.clone(), own));
        let (version, newest) = (opened.version().into(), opened.get());
        let (pipeline, is_bare) =
            (Rc::new(builder.pipeline(&newest)).into(), is_bare(&newest).into());
        Current { opened, version, pipeline, is_bare, builder: builder.into() }
    }

    #[inline]
    fn catch_up(&self) {
        if self.version.get() != self.opened.version() {
            self.rebuild();
        }
    }

    #[cold]
    fn rebuild(&self) {
        self.version.set(self.opened.version());
        let newest = self.opened.get();
        self.is_bare.set(is_bare(&newest));
        self.pipeline.replace(Rc::new(self.builder.borrow_mut().pipeline(&newest)));
    }
}

fn is_bare(Opened { model, .. }: &Opened) -> [bool; 2] {
    let serves_plain = model.sites[0].routes[0].settings.allow_http && model.config.acme.is_none();
    [model.is_bare && (serves_plain || !model.config.has_tls()), model.is_bare]
}

impl Handler for Current {
    async fn handle(&self, request: &mut Request) -> Response {
        self.catch_up();
        let pipeline = self.pipeline.borrow().clone();
        pipeline.handle(request).await
    }
}

impl<H: Handler> Hosted<H> {
    pub fn new(server: &HttpServer, handler: H) -> Self {
        let own = Rc::new(handler);
        Hosted { current: Current::new(server, Some(own.clone())), own }
    }
}

impl<H: Handler> Handler for Hosted<H> {
    async fn handle(&self, request: &mut Request) -> Response {
        self.current.catch_up();
        match self.current.is_bare.get()[usize::from(request.is_encrypted)] {
            true => self.own.handle(request).await,
            false => Box::pin(self.current.handle(request)).await,
        }
    }
}
