//! A thread's end, which finishes what the thread has sent and written.

use super::Backend;
use super::current::{self, Runtime};
use lapio_driver::{buf, os};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;
use std::time::Duration;

/// How often an exiting thread looks for jobs that no pool thread can start on.
const LENDING: Duration = Duration::from_millis(5);

struct Guard;

impl Drop for Guard {
    fn drop(&mut self) {
        end_thread();
    }
}

thread_local! {
    static GUARD: Guard = const { Guard };
}

/// Call it once this thread's loop has started. Thread-locals are destroyed in the reverse order of
/// their first use, so the guard goes while the loop and the buffers' are still there.
pub(super) fn arm() {
    static FOR_MAIN: Once = Once::new();
    FOR_MAIN.call_once(|| os::at_exit(end_thread));
    buf::prepare_thread();
    let _ = GUARD.try_with(|_| ());
}

extern "C" fn end_thread() {
    // A panic that left a thread-local's destructor would abort the process.
    drop(panic::catch_unwind(AssertUnwindSafe(|| current::if_running(finish))));
}

fn finish(runtime: &Runtime) {
    // A forked child must leave the queues alone, since its parent is still using them.
    if runtime.is_engine_borrowed()
        || runtime.process != std::process::id()
        || os::is_process_ending()
    {
        // It would wait for threads that are gone.
        return std::mem::forget(runtime.host.take());
    }
    if runtime.engine(|engine| engine.proactor.kind()) == Backend::Sim {
        return;
    }
    runtime.hang_detector.note_end();
    // Its tasks' destructors may have something to send.
    drop(runtime.host.take());
    // No callback runs, since the thread-locals that it would use may be gone.
    // If a task has called `exit`, the others stay as they are, and only the engine can be turned.
    if !runtime.is_in_task() {
        runtime.scheduler.drop_all(runtime);
    }
    runtime.engine(|engine| {
        engine.set_batching(false);
        engine.set_draining(true);
        engine.close_all();
    });
    while runtime.engine(|engine| engine.owes_work()) {
        if cfg!(windows) {
            lapio_driver::threads::lend_thread();
        }
        runtime.turn_engine(cfg!(windows).then_some(LENDING));
    }
}
