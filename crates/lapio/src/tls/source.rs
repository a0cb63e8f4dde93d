//! Reading PEM files, with errors that name the file and its fault.

use super::{invalid, pem};
use crate::Buf;
use crate::fs::File;
use rustls::pki_types::CertificateDer;
use std::path::Path;
use std::{fmt, io};

const LARGEST_FILE: u64 = 16 << 20;

/// PEM text, and what messages call it.
pub(super) struct Source {
    pub name: String,
    pub text: Buf,
}

impl Source {
    pub fn text(role: &str, text: &[u8]) -> Source {
        Source { name: format!("the {role}"), text: Buf::copy_from_slice(text) }
    }

    pub async fn file(role: &str, path: &Path) -> io::Result<Source> {
        let path_text = path.to_string_lossy();
        if path_text.contains("-----BEGIN") {
            let message = format!("cannot use the {role}: give its file's name, not its PEM text");
            return Err(invalid(message));
        }
        let name = format!("the {role} {path_text}");
        match read(path).await {
            Ok(text) => Ok(Source { name, text }),
            Err(error) => Err(io::Error::new(error.kind(), format!("cannot use {name}: {error}"))),
        }
    }

    pub fn certificates(&self) -> io::Result<Vec<CertificateDer<'static>>> {
        pem::certificates(&self.text).map_err(|problem| self.fault(problem))
    }

    pub fn fault(&self, problem: impl fmt::Display) -> io::Error {
        invalid(format_args!("cannot use {}: {problem}", self.name))
    }
}

async fn read(path: &Path) -> io::Result<Buf> {
    let file = File::open(path).await?;
    let metadata = *file.opened_metadata();
    if !metadata.is_file() || metadata.len() > LARGEST_FILE {
        let limit = LARGEST_FILE >> 20;
        return Err(invalid(format!("it is not a regular file of at most {limit} MiB")));
    }
    file.read_at(0, metadata.len() as usize).await
}
