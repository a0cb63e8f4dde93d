//! A request of a random kind, for the protocols that have streams, and what its reply must be.

use std::time::Duration;

use lapio::{sim, time};

use crate::app::content;
use crate::http2::pick;

pub struct RandomRequest {
    /// A method and a target.
    pub line: String,
    len: usize,
    priority: &'static str,
    filler: (&'static str, String),
}

impl RandomRequest {
    /// It comes after a random pause. Its body and its reply's are shorter than `longest`.
    pub async fn next(longest: u64) -> Self {
        crate::pause(5).await;
        let len = sim::random(0..pick(&[10, longest / 10, longest])) as usize;
        let line = pick(&[
            "GET /bytes",
            "GET /chunks",
            "GET /file",
            "POST /echo",
            "POST /read",
            "POST /bytes",
        ]);
        let filler = "v".repeat(pick(&[1, 30, 900, 3000]));
        let priority = pick(&["u=0", "u=3, i", "u=7"]);
        let filler = (pick(&["x-a", "x-b"]), filler);
        RandomRequest { line: format!("{line}?{len}"), len, priority, filler }
    }

    pub fn headers(&self) -> [(&str, &str); 2] {
        [("priority", self.priority), (self.filler.0, &self.filler.1)]
    }

    /// In two parts.
    pub fn body(&self) -> Option<(&'static [u8], &'static [u8])> {
        self.line.starts_with("POST").then(|| content(self.len).split_at(self.len / 3))
    }

    /// Checks the reply's statuses and body, or may lose patience and call `give_up`. True if the
    /// request was answered in full.
    pub async fn check<E>(
        &self,
        reply: impl Future<Output = Result<(Vec<u16>, Vec<u8>), E>>,
        give_up: impl FnOnce(),
    ) -> Result<bool, E> {
        let (line, patience) = (&self.line, pick(&[2, 20, 3_600_000, 3_600_000, 3_600_000]));
        let Ok(reply) = time::timeout(Duration::from_millis(patience), reply).await else {
            assert!(patience < 1000, "{line} got no answer");
            give_up();
            return Ok(false);
        };
        let (statuses, body) = reply?;
        let is_whole = statuses == [200] && body == content(self.len);
        assert!(is_whole || statuses == [500], "{line}: {statuses:?}");
        Ok(is_whole)
    }
}
