//! Chooses between a file and its precompressed siblings, such as `app.js.br` for `app.js`.

use super::encoding::{self, Encoding};
use super::notes::{Heads, Sibling};
use super::represent::represent;
use super::{Answer, File, Files, content_type};
use crate::cache::Absence;
use crate::handlers::path;
use crate::limits;
use crate::message::{Piece, Request};

impl Files {
    /// Sends `original`, or the sibling that the client prefers.
    #[inline]
    pub(super) async fn negotiate(&self, request: &Request, key: &[u8], original: &File) -> Answer {
        if request.headers.get("accept-encoding").is_some() && self.settings().precompressed {
            let missing = self.missing_siblings(original).await;
            if missing != encoding::ALL
                && let Some(answer) = self.try_siblings(request, key, original, missing).await
            {
                return answer;
            }
        }
        represent(request, original, &original.notes.plain)
    }

    #[inline]
    async fn missing_siblings(&self, original: &File) -> u8 {
        let notes = &original.notes;
        let (missing, absence) = (notes.missing_siblings.get(), notes.absence.borrow().clone());
        match absence {
            Some(absence) if self.view.still_holds(&absence).await => missing,
            _ => 0,
        }
    }

    async fn try_siblings(
        &self,
        request: &Request,
        key: &[u8],
        original: &File,
        missing: u8,
    ) -> Option<Answer> {
        let accepted = request.headers.joined("accept-encoding")?;
        for encoding in encoding::preferred(&accepted).filter(|it| missing & it.bit == 0) {
            let sibling_key = path::join(&[key, encoding.suffix.as_bytes()]);
            let Ok(entry) = self.view.lookup(&sibling_key).await else { continue };
            let Some(file) = entry.content() else {
                entry.absence().into_iter().for_each(|it| note_missing(original, encoding, it));
                continue;
            };
            let sibling = match file.notes.as_sibling.get() {
                Some(known) => known,
                None => Box::pin(self.examine(key, file, encoding)).await,
            };
            // A download that is resumed has the original's bytes so far, unless it says otherwise.
            let validators = &file.notes.validators;
            let resumes_another = request.headers.get("range").is_some()
                && request.headers.get("if-range") != Some(validators.etag());
            if !resumes_another && is_made_from(original, key, file, sibling) {
                return Some(represent(request, file, &sibling.heads));
            }
        }
        None
    }

    async fn examine<'a>(&self, key: &[u8], file: &'a File, encoding: &Encoding) -> &'a Sibling {
        let len = file.body.len();
        let (start, end) = (0..len.min(32), len.saturating_sub(4)..len);
        let stated_len =
            match (read(file.body.slice(start)).await, read(file.body.slice(end)).await) {
                (Some(start), Some(end)) => encoding::stated_len(&start, &end),
                _ => None,
            };
        let headers = self.site.file_headers(key, &file.notes.validators, Some(encoding.name));
        let sibling = Sibling { heads: Heads::new(headers), stated_len };
        file.notes.as_sibling.get_or_init(|| Box::new(sibling))
    }
}

fn note_missing(original: &File, encoding: &Encoding, absence: Absence) {
    let notes = &original.notes;
    let is_same = notes.absence.replace(Some(absence.clone())) == Some(absence);
    let others = if is_same { notes.missing_siblings.get() } else { 0 };
    notes.missing_siblings.set(others | encoding.bit);
}

/// Beside a page or a script, a compressed file is the build's. Beside a download such as `db.sql`
/// it may be anything, and must show that it was made from this one.
fn is_made_from(original: &File, key: &[u8], file: &File, sibling: &Sibling) -> bool {
    let (ours, theirs) = (original.notes.validators.modified, file.notes.validators.modified);
    if theirs + limits::SIBLING_LAG < ours {
        return false;
    }
    match sibling.stated_len {
        Some(len) if len != original.body.len() as u32 => false,
        _ if content_type::is_part_of_site(key) => true,
        stated => stated.is_some() && theirs <= ours + limits::SIBLING_LAG,
    }
}

async fn read(piece: Piece) -> Option<lapio::Buf> {
    match piece {
        Piece::Bytes(bytes) => Some(bytes),
        Piece::File(part) => {
            part.source.file.read_at(part.range.start, part.len() as usize).await.ok()
        }
    }
}
