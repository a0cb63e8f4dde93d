//! The script that a FastCGI server is to run for a request.

use std::path::Path;
use std::sync::Arc;

/// It is among the request's extensions.
#[derive(Clone, Debug)]
pub struct Script {
    /// Free of symlinks.
    pub file: Arc<Path>,
    /// The folder that is served.
    pub root: Arc<Path>,
    /// The decoded path of its URL, and what follows that in the request's.
    pub name: Vec<u8>,
    pub path_info: Vec<u8>,
}
