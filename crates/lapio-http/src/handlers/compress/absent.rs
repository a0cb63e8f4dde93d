//! In place of compression, without the feature `compress`. A configuration that asks for it has been refused.

use std::sync::Arc;

use crate::handler::Handler;
use crate::message::{Request, Response};

pub struct Compress<H>(H);

pub struct Cache {
    pub limit: usize,
}

impl Cache {
    pub fn new(limit: usize) -> Self {
        Cache { limit }
    }

    pub fn bytes(&self) -> usize {
        0
    }

    pub fn compressions_made(&self) -> u64 {
        0
    }
}

impl<H> Compress<H> {
    pub fn new(_: Option<Arc<Cache>>, inner: H) -> Self {
        Compress(inner)
    }
}

impl<H: Handler> Handler for Compress<H> {
    fn handle(&self, request: &mut Request) -> impl Future<Output = Response> {
        self.0.handle(request)
    }
}
