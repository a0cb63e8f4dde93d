//! Chooses between a file and its precompressed siblings, such as `app.js.br` for `app.js`.

use std::rc::Rc;

use super::encoding::{self, Encoding};
use super::notes::{Heads, Sibling};
use super::represent::represent;
use super::{Answer, File, Files, content_type};
use crate::cache::Absence;
use crate::handlers::path;
use crate::message::Request;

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
            // A download that is resumed has the original's bytes so far, unless it says otherwise.
            let resumes_another = request.headers.get("range").is_some()
                && request.headers.get("if-range") != Some(file.notes.validators.etag());
            if resumes_another {
                continue;
            }
            let version = original.notes.validators.exact_version?;
            let known = file.notes.as_sibling.borrow().clone().filter(|it| it.original == version);
            let sibling = match known {
                None => Box::pin(self.examine(key, original, file, encoding)).await,
                known => known,
            };
            if let Some(sibling) = sibling {
                return Some(represent(request, file, &sibling.heads));
            }
        }
        None
    }

    /// `None` unless `file` is known to unpack to `original`.
    async fn examine(
        &self,
        key: &[u8],
        original: &File,
        file: &File,
        encoding: &'static Encoding,
    ) -> Option<Rc<Sibling>> {
        let [ours, theirs] = [original, file].map(|it| it.notes.validators.exact_version);
        let (ours, theirs, verdicts) = (ours?, theirs?, &self.shared.verdicts);
        verdicts
            .is_packed_form((ours, &original.body), (theirs, &file.body), encoding)
            .await
            .then_some(())?;
        let kind = (content_type::of(key), original.notes.has_own_charset);
        let heads = Heads::new(&self.site, key, kind, &file.notes.validators, Some(encoding.name));
        let sibling = Rc::new(Sibling { original: ours, heads });
        file.notes.as_sibling.replace(Some(sibling.clone()));
        Some(sibling)
    }
}

fn note_missing(original: &File, encoding: &Encoding, absence: Absence) {
    let notes = &original.notes;
    let is_same = notes.absence.replace(Some(absence.clone())) == Some(absence);
    let others = if is_same { notes.missing_siblings.get() } else { 0 };
    notes.missing_siblings.set(others | encoding.bit);
}
