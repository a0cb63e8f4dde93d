//! tokio's traits, and the three ways for a loop and a tokio runtime to work together.

mod io;
mod os;
#[cfg(feature = "sim")]
mod simulated;
mod sleeper;

use super::on_this_thread;
use crate::runtime::current::{self, Runtime};
use crate::runtime::guest::{Host, HostSetting, Turn};
use crate::runtime::{Backend, Builder};
use sleeper::Sleeper;
use std::cell::RefCell;
use std::io::{Error, ErrorKind, Result};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use tokio::runtime::{Handle, RuntimeFlavor};

impl Builder {
    /// Runs a current-thread tokio runtime on the loop's own thread, so that `tokio::spawn`, tokio's
    /// sockets and timers, and the libraries that are built on them work with no hop between threads.
    ///
    /// ```
    /// lapio::runtime::Builder::new().host_tokio().init()?;
    /// lapio::run(async {
    ///     let task = tokio::spawn(lapio::compat::on_this_thread(async {
    ///         tokio::time::sleep(std::time::Duration::from_millis(1)).await;
    ///         lapio::fs::read("Cargo.toml").await
    ///     }));
    ///     assert!(task.await??.starts_with(b"[package]"));
    ///     std::io::Result::Ok(())
    /// })?;
    /// # std::io::Result::Ok(())
    /// ```
    ///
    /// The two take turns, and the thread sleeps in tokio's wait, so lapio's timers are then as coarse
    /// as tokio's: a millisecond. tokio's tasks run whenever the loop is turned, except while it
    /// [drains](crate::drain). They outlive [`run`](crate::run), and are dropped when the thread ends.
    pub fn host_tokio(mut self) -> Builder {
        self.host = Some(Arc::new(OwnRuntime));
        self
    }

    /// Has the loop's tasks run in the context of a tokio runtime that has threads of its own, where
    /// what they give to `tokio::spawn` then runs. [`host_tokio`](Self::host_tokio) is faster, unless
    /// that work needs work stealing.
    ///
    /// Make the runtime with `new_multi_thread`, and keep it for as long as the loop runs.
    /// [`init`](Self::init) refuses a current-thread one, whose sockets and timers would never be ready.
    pub fn enter_tokio(mut self, handle: Handle) -> Builder {
        self.host = Some(Arc::new(handle));
        self
    }
}

/// Has the current-thread tokio runtime that this is called on turn the thread's loop, for as long as
/// the runtime lives. Its tasks can then await lapio's sockets, files and timers, and spawn lapio's
/// tasks. Until then [`Op::wait`](crate::Op::wait) and [`run`](crate::run) panic on this thread.
///
/// ```
/// #[tokio::main(flavor = "current_thread")]
/// async fn main() -> std::io::Result<()> {
///     lapio::compat::attach_to_tokio()?;
///     assert!(lapio::fs::read("Cargo.toml").await?.starts_with(b"[package]"));
///     Ok(())
/// }
/// ```
///
/// It does nothing where the loop is being turned already. What has yet to be sent or written when
/// the runtime is dropped is finished by [`drain`](crate::drain), or when the thread ends.
///
/// # Errors
///
/// Outside a current-thread runtime, and if the loop cannot start.
///
/// # Panics
///
/// If the runtime was built without `enable_all`.
pub fn attach_to_tokio() -> Result<()> {
    if !Handle::try_current().is_ok_and(|it| it.runtime_flavor() == RuntimeFlavor::CurrentThread) {
        let message = "a loop stays on one thread, so `attach_to_tokio` must be called within a \
                       current-thread tokio runtime: use `#[tokio::main(flavor = \"current_thread\")]`";
        return Err(Error::new(ErrorKind::InvalidInput, message));
    }
    current::try_engine(|_| Ok(()))?;
    if current::with(Runtime::is_in_task) {
        return Ok(());
    }
    let mut sleeper = current::with(Sleeper::new)?;
    let sharing = Sharing::begin();
    tokio::spawn(on_this_thread(async move {
        let _sharing = sharing;
        loop {
            sleeper.sleep(None).await;
            current::with(|it| it.with_budget(None, || it.turn(Some(Duration::ZERO), None)));
        }
    }));
    Ok(())
}

/// While one exists, tokio's tasks may use this thread's loop.
struct Sharing(());

impl Sharing {
    fn begin() -> Sharing {
        current::with(|runtime| {
            runtime.share_thread(true);
            runtime.scheduler.guest.has_budget.set(Some(tokio::task::coop::has_budget_remaining));
        });
        Sharing(())
    }
}

impl Drop for Sharing {
    fn drop(&mut self) {
        current::if_running(|runtime| {
            runtime.share_thread(false);
            runtime.scheduler.guest.has_budget.set(None);
            drop(runtime.scheduler.guest.wake_up());
        });
    }
}

#[derive(Debug)]
struct OwnRuntime;

impl HostSetting for OwnRuntime {
    fn start(&self, runtime: &Runtime) -> Result<Rc<dyn Host>> {
        if runtime.engine(|engine| engine.proactor.kind()) == Backend::Sim {
            #[cfg(feature = "sim")]
            return simulated::start();
        }
        let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let sleeper = {
            let _entered = tokio.enter();
            RefCell::new(Sleeper::new(runtime)?)
        };
        Ok(Rc::new(Hosted { sleeper, tokio: Some(tokio) }))
    }
}

struct Hosted {
    sleeper: RefCell<Sleeper>,
    /// `None` only while this is dropped.
    tokio: Option<tokio::runtime::Runtime>,
}

impl Hosted {
    fn tokio(&self) -> &tokio::runtime::Runtime {
        self.tokio.as_ref().expect("it is there until the end")
    }
}

impl Host for Hosted {
    fn enter(&self, code: &mut dyn FnMut()) {
        Host::enter(self.tokio().handle(), code);
    }

    fn drive(&self, runtime: &Runtime, limit: Option<Duration>, turn: Turn<'_>) {
        let (_sharing, sleeper) = (Sharing::begin(), &mut *self.sleeper.borrow_mut());
        self.tokio().block_on(async {
            sleeper.sleep(limit).await;
            while runtime.with_budget(None, || turn(Some(Duration::ZERO))) {
                sleeper.sleep(limit).await;
            }
        });
    }
}

impl Drop for Hosted {
    fn drop(&mut self) {
        // There, no thread can end while another is running its thread-locals' destructors.
        if let Some(tokio) = self.tokio.take_if(|_| cfg!(windows)) {
            tokio.shutdown_background();
        }
    }
}

impl HostSetting for Handle {
    fn start(&self, _: &Runtime) -> Result<Rc<dyn Host>> {
        if self.runtime_flavor() != RuntimeFlavor::CurrentThread {
            return Ok(Rc::new(self.clone()));
        }
        let message = "`enter_tokio` needs a tokio runtime with threads of its own: build it with \
                       `new_multi_thread`, or use `host_tokio`";
        Err(Error::new(ErrorKind::InvalidInput, message))
    }
}

impl Host for Handle {
    fn enter(&self, code: &mut dyn FnMut()) {
        let _entered = Handle::enter(self);
        code();
    }
}
