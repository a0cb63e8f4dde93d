//! `host_tokio` in the simulator. tokio reads the host's virtual clock, and where it would wait, it
//! says for how long instead. That is the limit of the loop's own, simulated wait.

use super::Sharing;
use crate::runtime::current::Runtime;
use crate::runtime::guest::{Host, Turn};
use crate::runtime::sim_hooks;
use lapio_driver::proactor::sim::process::{self, Probe};
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

struct Simulated(Option<tokio::runtime::Runtime>);

pub(super) fn start() -> io::Result<Rc<dyn Host>> {
    if !process::is_simulated() {
        let message =
            "tokio can be simulated only by a `Simulator`, on Linux, where it has virtual clocks";
        return Err(io::Error::new(ErrorKind::Unsupported, message));
    }
    // It is asked for at the call that needs the thread.
    let thread_name = || {
        sim_hooks::fail(
            "tokio's blocking calls, as under `tokio::fs` and its name lookups, are not simulated: \
             use `lapio::spawn_blocking`, `lapio::compat::fs` or `lapio::net`",
        );
        "tokio-blocking".to_owned()
    };
    let mut builder = tokio::runtime::Builder::new_current_thread();
    // This may be a task of another host's, and the runtime has descriptors of its own to watch.
    let tokio = Probe::aside(|| builder.enable_all().thread_name_fn(thread_name).build())?;
    Ok(Rc::new(Simulated(Some(tokio))))
}

impl Simulated {
    fn tokio(&self) -> &tokio::runtime::Runtime {
        self.0.as_ref().expect("it is there until the end")
    }
}

impl Host for Simulated {
    fn enter(&self, code: &mut dyn FnMut()) {
        Host::enter(self.tokio().handle(), code);
    }

    fn drive(&self, runtime: &Runtime, limit: Option<Duration>, turn: Turn<'_>) {
        let (_sharing, mut probe) = (Sharing::begin(), None);
        self.tokio().block_on(poll_fn(|cx| {
            // Entering the runtime has given `select!` a generator that no seed decides.
            let waited = probe.get_or_insert_with(|| {
                process::seed_tokio();
                sim_hooks::fail_on_panic(true);
                Probe::begin(cx.waker())
            });
            let Some(timeout) = waited.take_timeout() else { return Poll::Pending };
            sim_hooks::fail_on_panic(false);
            let limit = timeout.into_iter().chain(limit).min();
            if runtime.with_budget(None, || turn(limit)) { Poll::Pending } else { Poll::Ready(()) }
        }));
        if probe.is_some_and(|probe| probe.has_refused_a_socket()) {
            sim_hooks::fail(
                "tokio's sockets are not simulated: give the library a `lapio::compat::Io`, or use \
                 `lapio_http::Client`",
            );
        }
    }

    fn has_mail(&self) -> bool {
        self.tokio().metrics().global_queue_depth() > 0
    }
}

impl Drop for Simulated {
    fn drop(&mut self) {
        self.0.take().expect("it is there until the end").shutdown_background();
    }
}
