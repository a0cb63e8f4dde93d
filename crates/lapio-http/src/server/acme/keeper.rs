//! Keeps each name's certificate current, one order at a time. A failure takes none away.

use std::collections::BTreeMap;
use std::io;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{SystemTime, UNIX_EPOCH};

use futures_util::future::select;
use jiff::{SignedDuration, Timestamp};
use lapio::time;
use lapio::tls::Identity;
use tokio::sync::Notify;

use super::schedule::{self, Attempts, Challenge};
use super::{Failure, Plan, order, store};
use crate::error::invalid;
use crate::limits::acme as limits;
use crate::server::certificates::Origin;
use crate::server::metrics::Page;
use crate::server::transport::Shared;

pub struct Keeper {
    shared: Arc<Shared>,
    state: Mutex<State>,
    has_changed: Notify,
    obtained: AtomicU64,
    failed: AtomicU64,
}

#[derive(Default)]
struct State {
    plan: Option<Arc<Plan>>,
    names: BTreeMap<String, Name>,
}

#[derive(Default)]
struct Name {
    certificate: Option<Identity>,
    attempts: Attempts,
}

impl Keeper {
    pub fn new(shared: Arc<Shared>) -> Self {
        let (state, has_changed, obtained, failed) = Default::default();
        Keeper { shared, state, has_changed, obtained, failed }
    }

    /// Makes the folder, so that one which cannot be written is known before anything depends on it.
    pub async fn prepare(plan: Option<&Plan>) -> io::Result<()> {
        if let Some(plan) = plan { plan.store.create().await } else { Ok(()) }
    }

    /// Serves the certificates that `plan` found, and has any that failed tried again at once.
    pub fn follow(&self, plan: Option<Plan>) -> io::Result<()> {
        let mut state = self.state();
        if state.plan.is_none() && plan.is_none() {
            return Ok(());
        }
        let is_same = plan.as_ref().is_some_and(|plan| state.has_store_of(plan));
        let mut earlier = std::mem::take(&mut state.names);
        for (name, stored) in plan.iter().flat_map(|plan| &plan.names) {
            let mut kept = earlier.remove(name).filter(|_| is_same).unwrap_or_default();
            kept.attempts.forget_failures();
            // The one in use may be newer than the file, if it could not be saved.
            let both = kept.certificate.into_iter().chain(stored.clone());
            kept.certificate = both.max_by_key(Identity::expires);
            state.names.insert(name.clone(), kept);
        }
        state.plan = plan.map(Arc::new);
        self.has_changed.notify_one();
        self.publish(&state)
    }

    /// Works until the server stops. `tell` is given the good news.
    pub async fn run(&self, tell: impl Fn(String)) {
        select(pin!(self.shared.shutdown.triggered()), pin!(self.work(tell))).await;
    }

    pub fn describe(&self, page: &mut Page) {
        let (state, now) = (self.state(), time::system_time());
        if state.plan.is_some() {
            page.family(
                "acme_orders_total",
                "Attempts to get a certificate, by what came of them.",
            );
            page.sample("", &[("result", "obtained")], self.obtained.load(Relaxed));
            page.sample("", &[("result", "failed")], self.failed.load(Relaxed));
            page.family(
                "acme_due_certificates",
                "Names with no certificate, or one to be renewed.",
            );
            page.sample("", &[], state.names.values().filter(|name| name.due() <= now).count());
        }
    }

    async fn work(&self, tell: impl Fn(String)) {
        loop {
            let (next, now) = (self.state().next(), time::system_time());
            let Some((at, plan, name, challenge)) = next else {
                self.has_changed.notified().await;
                continue;
            };
            if let Ok(wait) = at.duration_since(now) {
                let _ =
                    time::timeout(wait.min(limits::CLOCK_CHECK), self.has_changed.notified()).await;
                continue;
            }
            let outcome = time::timeout(limits::ORDER, self.obtain(&plan, &name, challenge)).await;
            let late = |_| Failure::from(invalid(format!("it took over {:?}", limits::ORDER)));
            if let Some(expires) = self.settle(&plan, &name, outcome.map_err(late).flatten()) {
                tell(format!("Got a certificate for {name}, valid until {}", date(expires)));
            }
        }
    }

    async fn obtain(&self, plan: &Plan, name: &str, by: Challenge) -> Result<Identity, Failure> {
        let _lock = plan.store.lock().await?;
        // Another process may have got one meanwhile.
        let stored = plan.store.certificate(name).await?;
        if let Some(stored) = stored.filter(|it| renewal_time(it) > time::system_time()) {
            return Ok(stored);
        }
        let pem = order::place(plan, name, by, &self.shared.certificates.proofs).await?;
        let identity = store::identity_for(name, pem.as_bytes())?;
        if let Err(error) = plan.store.save_certificate(name, pem).await {
            tracing::error!("{error}; the new one for {name} lasts only as long as this process");
        }
        Ok(identity)
    }

    /// Gives the time at which a new certificate expires.
    fn settle(
        &self,
        plan: &Plan,
        name: &str,
        outcome: Result<Identity, Failure>,
    ) -> Option<SystemTime> {
        let (mut state, now) = (self.state(), time::system_time());
        // A reload may have moved the folder, or dropped the name.
        state.names.get(name).filter(|_| state.has_store_of(plan))?;
        let outcome = outcome.and_then(|identity| {
            let (due, expires) = (renewal_time(&identity), identity.expires());
            state.name(name).certificate = Some(identity);
            self.publish(&state)?;
            // To call this a success would be to order again at once, and without end.
            let stale = || invalid("the new one is already due for renewal (is the clock right?)");
            if due > now { Ok(expires) } else { Err(stale().into()) }
        });
        let Name { attempts, certificate } = state.name(name);
        if outcome.is_ok() { &self.obtained } else { &self.failed }.fetch_add(1, Relaxed);
        let Err(Failure { cause, retry_after }) = outcome else {
            attempts.forget_failures();
            return outcome.ok();
        };
        let wait = SignedDuration::from_secs(attempts.fail(now, retry_after).as_secs() as i64);
        let meanwhile = certificate.as_ref().map_or(String::new(), |it| {
            format!("; the one that expires at {} stays in use", date(it.expires()))
        });
        // The authority's words must not be able to start a line of their own.
        let cause = cause.replace(char::is_control, " ");
        tracing::error!("no new certificate for {name}: {cause}{meanwhile}; next try in {wait:#}");
        None
    }

    fn publish(&self, state: &State) -> io::Result<()> {
        let all = state.names.values().filter_map(|name| name.certificate.clone());
        self.shared.certificates.set(Origin::Acme, all.collect())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    /// The order that is due first, and when.
    fn next(&self) -> Option<(SystemTime, Arc<Plan>, String, Challenge)> {
        let at = |name: &Name| name.due().max(name.attempts.not_before.unwrap_or(UNIX_EPOCH));
        let (name, first) = self.names.iter().min_by_key(|(_, name)| at(name))?;
        Some((at(first), self.plan.clone()?, name.clone(), first.attempts.challenge))
    }

    fn has_store_of(&self, plan: &Plan) -> bool {
        self.plan.as_ref().is_some_and(|current| current.store == plan.store)
    }

    fn name(&mut self, name: &str) -> &mut Name {
        self.names.get_mut(name).expect("it was looked for under this lock")
    }
}

impl Name {
    fn due(&self) -> SystemTime {
        self.certificate.as_ref().map_or(UNIX_EPOCH, renewal_time)
    }
}

fn renewal_time(certificate: &Identity) -> SystemTime {
    schedule::renewal_time(certificate.valid_from(), certificate.expires())
}

fn date(time: SystemTime) -> Timestamp {
    time.try_into().unwrap_or(Timestamp::MAX)
}
