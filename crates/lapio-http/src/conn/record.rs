//! Counts and logs each response, also one that was cut short.

use std::cell::RefCell;
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use http::{StatusCode, Version};

use crate::counters::{Counters, SiteCounters};
use crate::message::{BackendUse, Request};

/// The access log, as a connection sees it.
pub trait Journal {
    fn write(self: Rc<Self>, entry: &Entry);
}

/// What is known of a request once its response has ended.
pub struct Entry<'a> {
    /// `-` for both, if the request could not be read.
    pub method: &'a str,
    pub target: &'a str,
    pub version: Version,
    pub asker: Asker<&'a [u8]>,
    pub status: StatusCode,
    /// Bytes of the body that were handed to the socket.
    pub bytes: u64,
    pub began: Instant,
    /// Its name, on a server that has sites.
    pub site: Option<&'a str>,
    /// Why a backend gave no response.
    pub failure: Option<&'a str>,
    pub backend: Option<&'a BackendUse>,
}

/// Who asked. The requests of a connection mostly agree in this.
#[derive(Clone, Copy, PartialEq)]
pub struct Asker<T> {
    pub address: IpAddr,
    pub user: Option<T>,
    pub host: Option<T>,
    pub referer: Option<T>,
    pub user_agent: Option<T>,
}

type KeptAsker = Rc<Asker<Box<[u8]>>>;

pub struct Recorder {
    pub counters: Arc<Counters>,
    journal: Option<Rc<dyn Journal>>,
    is_timed: bool,
    /// Shared by the records that follow, for as long as they agree with it.
    last_asker: RefCell<Option<KeptAsker>>,
}

/// A response that outlasts its request. It keeps only what the log needs, since a connection may
/// have a hundred of them stalled, and is recorded when dropped.
pub struct Record {
    recorder: Rc<Recorder>,
    status: StatusCode,
    pub bytes: u64,
    site: Option<Rc<SiteCounters>>,
    began: Option<Instant>,
    summary: Option<Box<Summary>>,
}

struct Summary {
    /// The method, a space and the target.
    line: Box<str>,
    version: Version,
    asker: KeptAsker,
    failure: Option<Rc<str>>,
    backend: Option<BackendUse>,
}

impl<'a> Asker<&'a [u8]> {
    fn of(request: &'a Request) -> Self {
        Asker {
            address: request.peer.ip(),
            user: request.user.as_deref().map(str::as_bytes),
            host: request.headers.get("host"),
            referer: request.headers.get("referer"),
            user_agent: request.headers.get("user-agent"),
        }
    }
}

impl<T> Asker<T> {
    fn map<'a, U>(&'a self, convert: impl Fn(&'a T) -> U) -> Asker<U> {
        let [user, host, referer, user_agent] =
            [&self.user, &self.host, &self.referer, &self.user_agent]
                .map(|text| text.as_ref().map(&convert));
        Asker { address: self.address, user, host, referer, user_agent }
    }
}

impl Recorder {
    pub fn new(
        counters: Arc<Counters>,
        journal: Option<Rc<dyn Journal>>,
        is_timed: bool,
    ) -> Rc<Self> {
        Rc::new(Recorder { counters, journal, is_timed, last_asker: RefCell::default() })
    }

    /// The time at which a request begins, if anything will ask for it.
    #[inline]
    pub fn begin(&self) -> Option<Instant> {
        (self.is_timed || self.journal.is_some()).then(lapio::time::now)
    }

    #[inline]
    pub fn record(
        &self,
        request: &Request,
        began: Option<Instant>,
        status: StatusCode,
        bytes: u64,
    ) {
        self.count(request.site.as_deref(), began, status, bytes);
        if let Some((journal, began)) = self.journal.clone().zip(began) {
            let (method, target) = (request.method.as_str(), request.sent_target());
            let (version, asker) = (request.version, Asker::of(request));
            let (site, failure) =
                (request.site.as_ref().map(|site| &*site.name), request.failure.as_deref());
            journal.write(&Entry {
                method,
                target,
                version,
                asker,
                status,
                bytes,
                began,
                site,
                failure,
                backend: request.routing.backend.as_ref(),
            });
        }
    }

    #[inline]
    fn count(
        &self,
        site: Option<&SiteCounters>,
        began: Option<Instant>,
        status: StatusCode,
        bytes: u64,
    ) {
        let taken = began.filter(|_| self.is_timed).map(|began| lapio::time::now() - began);
        let count = |counters: &Counters| {
            counters.count_response(status, bytes);
            taken.into_iter().for_each(|taken| counters.count_time(taken));
        };
        count(&self.counters);
        site.into_iter().for_each(|site| count(&site.counters));
    }

    pub fn record_later(
        self: &Rc<Self>,
        request: &Request,
        began: Option<Instant>,
        status: StatusCode,
    ) -> Record {
        let summary = self.journal.as_ref().map(|_| {
            let failure = request.failure.clone();
            let line = [request.method.as_str(), request.sent_target()].join(" ").into();
            Box::new(Summary {
                line,
                version: request.version,
                asker: self.asker(request),
                failure,
                backend: request.routing.backend.clone(),
            })
        });
        Record {
            recorder: self.clone(),
            status,
            bytes: 0,
            site: request.site.clone(),
            began,
            summary,
        }
    }

    fn asker(&self, request: &Request) -> KeptAsker {
        let (asker, mut last) = (Asker::of(request), self.last_asker.borrow_mut());
        last.take_if(|last| last.map(|text| &**text) != asker);
        last.get_or_insert_with(|| Rc::new(asker.map(|&text| text.into()))).clone()
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        let (status, bytes) = (self.status, self.bytes);
        self.recorder.count(self.site.as_deref(), self.began, status, bytes);
        if let Some(journal) = self.recorder.journal.clone()
            && let Some((summary, began)) = self.summary.take().zip(self.began)
        {
            let Summary { line, version, asker, failure, backend } = *summary;
            let (method, target) = line.split_once(' ').expect("they were joined with one");
            let asker = asker.map(|text| &**text);
            let (site, failure) = (self.site.as_ref().map(|site| &*site.name), failure.as_deref());
            journal.write(&Entry {
                method,
                target,
                version,
                asker,
                status,
                bytes,
                began,
                site,
                failure,
                backend: backend.as_ref(),
            });
        }
    }
}
