//! What a folder's handler must know of the site's other rules, to name or run a file other than the
//! one that was asked for.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use super::Site;
use crate::handlers::path::{self, Key};
use crate::handlers::rules::{Rule, Rules};

/// One rule, as others see it.
#[derive(Clone)]
pub struct Neighbour {
    /// The folder that it serves to clients, if any.
    pub folder: Option<Arc<Site>>,
    /// Rules with one number let the same clients in. `None` lets in all.
    pub audience: Option<usize>,
}

/// All the rules of a site.
pub struct Neighbours {
    rules: Rules<Neighbour>,
    /// By the key of a folder, the names in it that have a rule with a folder.
    named: BTreeMap<Key, Vec<Box<[u8]>>>,
}

/// One rule among its neighbours.
#[derive(Clone)]
pub struct Place {
    pub all: Rc<Neighbours>,
    pub audience: Option<usize>,
}

impl Neighbours {
    pub fn new(rules: Vec<Rule<Neighbour>>) -> Rc<Self> {
        let mut named = BTreeMap::<Key, Vec<_>>::new();
        for rule in rules.iter().filter(|it| it.glob.is_none() && it.handler.folder.is_some()) {
            if let Some((folder, name)) = rule.prefix.key().rsplit_once('/') {
                named.entry(folder.as_bytes().into()).or_default().push(name.as_bytes().into());
            }
        }
        named.values_mut().for_each(|names| names.sort());
        Rc::new(Neighbours { rules: Rules::new(rules, Box::new(|_, status| status.into())), named })
    }
}

impl Place {
    /// The folder that the URL with this key is served from, if this rule's clients may all have it.
    pub fn folder_of(&self, key: &[u8]) -> Option<&Arc<Site>> {
        let other = &self.all.rules.choose(&path::encode(key).to_string()).ok()?.handler;
        other
            .folder
            .as_ref()
            .filter(|_| other.audience.is_none() || other.audience == self.audience)
    }

    /// The names under the URL with this key that may be served from another folder, in order.
    pub fn names_in(&self, key: &[u8]) -> &[Box<[u8]>] {
        self.all.named.get(key).map_or(&[], Vec::as_slice)
    }
}
