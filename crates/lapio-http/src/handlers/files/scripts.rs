//! Finds the PHP script that a path stands for. Only one that exists is ever named.

use super::{Files, is_challenge};
use crate::cache::{Kind, source};
use crate::handlers::path;
use crate::message::{Request, Script};

/// It stands for its folder, and the top one also takes what is no file.
const INDEX: &[u8] = b"/index.php";

impl Files {
    /// `None` if the path is for the folder to answer, with a file, a redirect or an error.
    pub async fn script_for(&self, request: &Request) -> Option<Script> {
        let base = self.settings().base_path.as_bytes();
        // An encoded slash names no file, but may be in one of an application's routes.
        let target = path::decode(request.path()).or_else(|| path::decode_route(request.path()))?;
        let key = path::strip_base(&target.key, base).filter(|_| !is_challenge(&target))?;

        let ends = (1..=key.len()).filter(|&end| key.get(end).is_none_or(|&byte| byte == b'/'));
        for (script, rest) in ends.map(|end| key.split_at(end)).filter(|it| source::is_script(it.0))
        {
            match &self.view.lookup(script).await.ok()?.kind {
                Kind::Folder(_) => {}
                _ if !rest.is_empty() && !self.may_run(script) => return None,
                _ => {
                    let slash = if target.trailing_slash { &b"/"[..] } else { b"" };
                    return self.script(script, [rest, slash].concat()).await;
                }
            }
        }
        match (&self.view.lookup(key).await.ok()?.kind, target.trailing_slash) {
            (Kind::Folder(_), true) => {
                let index = path::join(&[key, INDEX]);
                self.script(&index, Vec::new()).await.filter(|_| self.may_run(&index))
            }
            (Kind::Missing, _) if !self.is_clean_url(key).await => {
                self.script(INDEX, Vec::new()).await
            }
            _ => None,
        }
    }

    async fn script(&self, key: &[u8], path_info: Vec<u8>) -> Option<Script> {
        let entry = self.view.lookup(key).await.ok()?;
        let Kind::Script(file) = &entry.kind else { return None };
        let name = [self.settings().base_path.as_bytes(), key].concat();
        Some(Script { file: file.clone(), root: self.site.root.path.clone(), name, path_info })
    }

    /// Whether the rule for a script's own path would run it for this rule's clients. So `a.php/x`
    /// and `folder/` get round no rule for `*.php`.
    fn may_run(&self, key: &[u8]) -> bool {
        self.place.as_ref().is_none_or(|place| {
            let url = path::join(&[self.settings().base_path.as_bytes(), key]);
            place.folder_of(&url).is_some_and(|site| site.settings.runs_scripts)
        })
    }

    async fn is_clean_url(&self, key: &[u8]) -> bool {
        self.settings().clean_urls
            && (self.view.lookup(&path::join(&[key, b".html"])).await)
                .is_ok_and(|it| it.content().is_some())
    }
}
