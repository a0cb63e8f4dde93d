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

use super::schedule::{self, Attempts, Challenge, Life, Suggestion};
use super::{Failure, Plan, order, renewal_info, store};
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
    /// When the authority wants this certificate renewed, if it has said.
    suggested: Option<SystemTime>,
    /// When to ask it next. `None` is at once.
    ask_at: Option<SystemTime>,
}

enum Job {
    /// With the certificate that it replaces.
    Order(Challenge, Option<Identity>),
    AskWhenToRenew(Identity),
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
        let is_same_store = plan.as_ref().is_some_and(|plan| state.has_store_of(plan));
        let mut earlier = std::mem::take(&mut state.names);
        for (name, stored) in plan.iter().flat_map(|plan| &plan.names) {
            let mut kept = earlier.remove(name).filter(|_| is_same_store).unwrap_or_default();
            kept.attempts.forget_failures();
            // The one in use may be newer than the file, if it could not be saved.
            if let Some(stored) =
                stored.clone().filter(|it| is_newer(it, kept.certificate.as_ref()))
            {
                kept.take(stored);
            }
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
            let now = time::system_time();
            let next = self.state().next(now);
            let Some((at, plan, name, job)) = next else {
                self.has_changed.notified().await;
                continue;
            };
            if let Ok(wait) = at.duration_since(now)
                && !wait.is_zero()
            {
                let _ =
                    time::timeout(wait.min(limits::CLOCK_CHECK), self.has_changed.notified()).await;
                continue;
            }
            match job {
                Job::Order(by, current) => {
                    let obtaining = self.obtain(&plan, &name, by, current.as_ref());
                    let outcome = time::timeout(limits::ORDER, obtaining).await;
                    // An authority may go on checking a port that is silent for longer than this.
                    let late = |_| Failure {
                        cause: format!("it took over {:?}", limits::ORDER),
                        is_unproved: true,
                        ..Failure::default()
                    };
                    if let Some(expires) =
                        self.settle(&plan, &name, outcome.map_err(late).flatten())
                    {
                        tell(format!(
                            "Got a certificate for {name}, valid until {}",
                            date(expires)
                        ));
                    }
                }
                Job::AskWhenToRenew(current) => {
                    let answer = renewal_info::ask(&plan, &current).await;
                    self.note_suggestion(&name, &current, answer);
                }
            }
        }
    }

    async fn obtain(
        &self,
        plan: &Plan,
        name: &str,
        by: Challenge,
        current: Option<&Identity>,
    ) -> Result<Identity, Failure> {
        let _lock = plan.store.lock().await?;
        // Another process may have got one meanwhile.
        let stored = plan.store.certificate(name).await?.filter(|it| is_newer(it, current));
        if let Some(stored) = stored.filter(|it| renewal_time(it) > time::system_time()) {
            return Ok(stored);
        }
        let pem = order::place(plan, name, current, by, &self.shared.certificates.proofs).await?;
        let identity = store::identity_for(name, pem.as_bytes());
        if identity.is_ok()
            && let Err(error) = plan.store.save_certificate(name, pem).await
        {
            tracing::error!("{error}; the new one for {name} lasts only as long as this process");
        }
        plan.store.forget_order(name).await;
        Ok(identity?)
    }

    fn note_suggestion(
        &self,
        name: &str,
        about: &Identity,
        answer: Result<Option<Suggestion>, Failure>,
    ) {
        let mut state = self.state();
        // A reload may have dropped the name, or brought another certificate.
        let entry = state.names.get_mut(name).filter(|entry| entry.has(about));
        let Some(entry) = entry else { return };
        let wait = match answer {
            Ok(Some(suggestion)) => {
                let at = suggestion.renewal_time(&life(about), about.serial_number());
                if entry.suggested.replace(at) != Some(at)
                    && let Some(page) = suggestion.explanation.as_deref().map(one_line)
                {
                    let at = date(at);
                    tracing::warn!("the authority wants {name} renewed at {at:.0}: see {page}");
                }
                suggestion.wait_to_ask_again()
            }
            Ok(None) => limits::RENEWAL_INFO,
            Err(Failure { cause, .. }) => {
                tracing::warn!("cannot ask when to renew {name}: {}", one_line(&cause));
                limits::RENEWAL_INFO
            }
        };
        entry.ask_at = Some(time::system_time() + wait);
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
            let (due, life) = (renewal_time(&identity), life(&identity));
            state.name(name).take(identity);
            self.publish(&state)?;
            // To call this a success would be to order again at once, and without end.
            let stale = || invalid("the new one is already due for renewal (is the clock right?)");
            if due > now { Ok(life) } else { Err(stale().into()) }
        });
        let Name { attempts, certificate, .. } = state.name(name);
        if outcome.is_ok() { &self.obtained } else { &self.failed }.fetch_add(1, Relaxed);
        let failure = match outcome {
            Ok(life) => {
                attempts.succeed(now, &life);
                return Some(life.end);
            }
            Err(failure) => failure,
        };
        let wait = attempts.fail(now, &failure, certificate.as_ref().map(life));
        let wait = SignedDuration::from_secs(wait.as_secs() as i64);
        let meanwhile = certificate.as_ref().map_or(String::new(), |it| {
            format!("; the one that expires at {} stays in use", date(it.expires()))
        });
        let cause = one_line(&failure.cause);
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
    /// The job that is due first, and when. An order that is due comes before any question.
    fn next(&self, now: SystemTime) -> Option<(SystemTime, Arc<Plan>, String, Job)> {
        let orders = self.names.iter().map(|entry| (entry.1.next_order(), true, entry));
        let questions =
            self.names.iter().filter_map(|entry| Some((entry.1.next_question(now)?, false, entry)));
        let (at, is_order, (name, first)) = orders.chain(questions).min_by_key(|job| job.0)?;
        let job = match first.certificate.clone() {
            Some(certificate) if !is_order => Job::AskWhenToRenew(certificate),
            current => Job::Order(first.attempts.challenge, current),
        };
        Some((at, self.plan.clone()?, name.clone(), job))
    }

    fn has_store_of(&self, plan: &Plan) -> bool {
        self.plan.as_ref().is_some_and(|current| current.store.folder == plan.store.folder)
    }

    fn name(&mut self, name: &str) -> &mut Name {
        self.names.get_mut(name).expect("it was looked for under this lock")
    }
}

impl Name {
    fn take(&mut self, certificate: Identity) {
        (self.certificate, self.suggested, self.ask_at) = (Some(certificate), None, None);
    }

    fn has(&self, certificate: &Identity) -> bool {
        self.certificate.as_ref().is_some_and(|own| is_same(own, certificate))
    }

    fn due(&self) -> SystemTime {
        self.suggested.or(self.certificate.as_ref().map(renewal_time)).unwrap_or(UNIX_EPOCH)
    }

    fn next_order(&self) -> SystemTime {
        self.due().max(self.attempts.not_before.unwrap_or(UNIX_EPOCH))
    }

    /// Nothing is asked about a certificate that is due or has expired.
    fn next_question(&self, now: SystemTime) -> Option<SystemTime> {
        let at = self.ask_at.map_or(now, |at| at.max(now));
        (at < self.due()).then_some(at)
    }
}

fn is_same(one: &Identity, other: &Identity) -> bool {
    one.certified_key().cert[0] == other.certified_key().cert[0]
}

/// By when it was issued: an authority may shorten the life of its certificates.
fn is_newer(stored: &Identity, current: Option<&Identity>) -> bool {
    current.is_none_or(|it| stored.valid_from() >= it.valid_from() && !is_same(stored, it))
}

fn life(certificate: &Identity) -> Life {
    certificate.valid_from()..certificate.expires()
}

fn renewal_time(certificate: &Identity) -> SystemTime {
    schedule::renewal_time(&life(certificate))
}

/// The authority's words must not be able to start a line of their own.
fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}

fn date(time: SystemTime) -> Timestamp {
    time.try_into().unwrap_or(Timestamp::MAX)
}
