//! The logs of one server: that of the whole, and those that sites have for themselves.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use super::{Log, Writer};
use crate::cache::secrets;
use crate::config::model::Model;
use crate::config::{AccessLog, LogFormat};
use crate::conn::{Entry, Journal};
use crate::error::invalid;
use crate::limits;
use crate::off_loop::off_loop;

#[derive(Debug, PartialEq)]
pub struct Targets {
    format: LogFormat,
    whole: AccessLog,
    by_site: BTreeMap<String, AccessLog>,
}

/// One for each target that is not off. All loops share them.
#[derive(Clone, Default)]
pub struct Writers(HashMap<AccessLog, Arc<Writer>>);

/// One loop's end of each.
pub struct Logs {
    whole: Option<Rc<Log>>,
    by_site: HashMap<String, Option<Rc<Log>>>,
}

impl Targets {
    pub fn of(model: &Model) -> Self {
        let own =
            model.sites.iter().filter_map(|site| Some((site.name(), site.access_log.clone()?)));
        let (format, whole) = (model.config.log_format, model.config.access_log.clone());
        Targets { format, whole, by_site: own.collect() }
    }
}

impl Writers {
    /// Those of `earlier` that are still wanted go on, and open their files again.
    pub async fn open(targets: &Targets, earlier: &Writers) -> io::Result<Self> {
        let mut writers = HashMap::new();
        for target in targets.by_site.values().chain([&targets.whole]) {
            if writers.contains_key(target) || *target == AccessLog::Off {
                continue;
            } else if writers.len() == limits::ACCESS_LOGS {
                let advice = "let sites share one: each line names its site";
                return Err(invalid(format!(
                    "there can be {} access logs ({advice})",
                    writers.len()
                )));
            }
            let writer = open(target, earlier.0.get(target).cloned()).await?;
            writers.extend(writer.map(|writer| (target.clone(), writer)));
        }
        Ok(Writers(writers))
    }

    /// Opens the files again, after they have been renamed.
    pub async fn reopen(&self) -> Vec<io::Error> {
        let mut errors = Vec::new();
        for (target, writer) in &self.0 {
            errors.extend(open(target, Some(writer.clone())).await.err());
        }
        errors
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn dropped(&self) -> u64 {
        self.0.values().map(|writer| writer.dropped()).sum()
    }

    /// This blocks.
    pub fn finish(&self) {
        self.0.values().for_each(|writer| writer.finish());
    }

    /// `None` if nothing is logged.
    pub fn for_this_loop(&self, targets: &Targets) -> Option<Rc<Logs>> {
        let logs = self.0.iter().map(|(target, it)| (target, Log::new(it.clone(), targets.format)));
        let logs: HashMap<_, _> = logs.collect();
        let by_site =
            targets.by_site.iter().map(|(site, it)| (site.clone(), logs.get(it).cloned()));
        let whole = logs.get(&targets.whole).cloned();
        (!logs.is_empty()).then(|| Rc::new(Logs { whole, by_site: by_site.collect() }))
    }
}

async fn open(target: &AccessLog, earlier: Option<Arc<Writer>>) -> io::Result<Option<Arc<Writer>>> {
    let own = target.clone();
    let opening = move || match earlier {
        Some(writer) => writer.reopen().map(|()| Some(writer)),
        None => Writer::start(own),
    };
    let writer = off_loop(opening).await??;
    if let AccessLog::File(path) = target {
        secrets::declare_log(path).await;
    }
    Ok(writer)
}

impl Logs {
    pub fn flush(&self) {
        self.by_site.values().chain([&self.whole]).flatten().for_each(|log| log.flush());
    }
}

impl Journal for Logs {
    fn write(self: Rc<Self>, entry: &Entry) {
        let own = entry.site.and_then(|site| self.by_site.get(site));
        if let Some(log) = own.unwrap_or(&self.whole) {
            log.write(entry);
        }
    }
}
