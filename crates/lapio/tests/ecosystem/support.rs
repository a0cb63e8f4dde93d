//! Running a test on every backend, and a second loop to talk to.

use lapio::runtime::{Backend, Builder, Handle};
use lapio::time::{sleep, timeout};
use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};
use std::thread;
use std::time::Duration;

/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);
pub const MOMENT: Duration = Duration::from_millis(2);

/// The backends that work here. One that does not is named, past the capture of tests' output.
#[expect(clippy::explicit_write, reason = "`eprintln!` would be captured")]
pub fn backends() -> impl Iterator<Item = Backend> {
    Backend::ALL.iter().copied().filter(|backend| match backend.probe() {
        Ok(()) => {
            println!("on {backend}");
            true
        }
        Err(why) => {
            writeln!(io::stderr(), "NOT TESTED on {backend}: {why}").unwrap();
            false
        }
    })
}

/// Calls `test` on a thread whose loop has these settings, for each backend.
pub fn each_thread(settings: Builder, test: impl Fn() + Sync) {
    for backend in backends() {
        let body = || {
            settings.clone().backend(backend).init().unwrap();
            test();
        };
        thread::scope(|scope| scope.spawn(body).join()).unwrap_or_else(|p| panic::resume_unwind(p));
    }
}

pub fn run<F: Future>(future: F) -> F::Output {
    lapio::run(timeout(PATIENCE, future)).expect("the test is stuck")
}

pub fn each_loop(test: impl AsyncFn() + Sync) {
    each_thread(Builder::new(), || run(test()));
}

pub async fn until(mut condition: impl FnMut() -> bool) {
    while !condition() {
        sleep(MOMENT).await;
    }
}

pub fn panic_message<T>(code: impl FnOnce() -> T) -> String {
    let payload = panic::catch_unwind(AssertUnwindSafe(code)).err().expect("it should panic");
    let literal = payload.downcast_ref::<&str>().map(|text| text.to_string());
    literal.unwrap_or_else(|| *payload.downcast().unwrap())
}

/// Another loop, on this thread's backend. Dropping it ends that loop and its thread.
pub struct OtherLoop {
    pub handle: Handle,
    stop: async_channel::Sender<()>,
    thread: Option<thread::JoinHandle<()>>,
}

impl OtherLoop {
    pub fn start() -> OtherLoop {
        let settings = Builder::new().backend(lapio::runtime::backend());
        let (stop, stopped) = async_channel::bounded(1);
        let (started, handle) = std::sync::mpsc::channel();
        let thread = thread::spawn(move || {
            settings.init().unwrap();
            started.send(Handle::current()).unwrap();
            lapio::run(stopped.recv()).unwrap_err();
        });
        OtherLoop { handle: handle.recv().unwrap(), stop, thread: Some(thread) }
    }

    pub fn call<F, M>(&self, make: M) -> impl Future<Output = F::Output> + use<F, M>
    where
        M: FnOnce() -> F + Send + 'static,
        F: Future<Output: Send> + 'static,
    {
        let task = self.handle.spawn(make).unwrap();
        async { task.await.unwrap() }
    }
}

impl Drop for OtherLoop {
    fn drop(&mut self) {
        self.stop.close();
        self.thread.take().unwrap().join().unwrap();
    }
}
