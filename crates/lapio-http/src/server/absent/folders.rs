//! In place of folders, without the feature `files`. A configuration that names one has been refused.

use std::io;
use std::sync::Arc;

use crate::config::model::{Model, Route};
use crate::counters::Counters;
use crate::handler::Handler;
use crate::message::{Request, Response, Script};

pub struct Folders;
pub struct Files;

impl Folders {
    pub async fn open(_: &Model) -> io::Result<Self> {
        Ok(Folders)
    }

    pub async fn all_exist(&self) -> bool {
        true
    }

    pub fn handlers(&self, _: usize, routes: &[Route], _: &Arc<Counters>) -> Vec<Option<Files>> {
        routes.iter().map(|_| None).collect()
    }
}

impl Files {
    pub fn is_open_to_all(_: &Request) -> bool {
        false
    }

    pub async fn script_for(&self, _: &Request) -> Option<Script> {
        None
    }
}

impl Handler for Files {
    async fn handle(&self, _: &mut Request) -> Response {
        http::StatusCode::NOT_FOUND.into()
    }
}
