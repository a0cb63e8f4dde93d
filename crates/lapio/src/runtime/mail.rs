//! What other threads send to a loop: wake-ups and new tasks.

use super::scheduler::{Body, Ending, Site};
use crate::runtime::{Published, current};
use lapio_driver::mailbox::Mailbox;
use lapio_driver::slots::Key;
use lapio_driver::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Wake, Waker};

/// Tasks from other threads that may be waiting for one loop.
const MAX_WAITING_SPAWNS: usize = 1 << 16;

/// Code of lapio's own, which boxes a task on the thread that is to run it.
pub(crate) type MakeBody = Box<dyn FnOnce() -> (Body, Option<Rc<dyn Ending>>) + Send>;

pub(crate) enum Mail {
    Wake(Arc<TaskWaker>),
    Spawn(MakeBody, Site),
    /// Code of lapio's own, which runs in the order posted, even while the loop drains.
    #[allow(dead_code, reason = "only `compat` posts it")]
    Call(Box<dyn FnOnce() + Send>),
}

/// A loop's address.
pub(crate) struct Post {
    pub mailbox: Mailbox<Mail>,
    waiting_spawns: AtomicUsize,
    pub metrics: Published,
}

impl Post {
    pub(super) fn new(interrupt: Waker) -> Post {
        let (waiting_spawns, metrics) = Default::default();
        Post { mailbox: Mailbox::new(interrupt), waiting_spawns, metrics }
    }

    pub fn spawn(&self, make: MakeBody, site: Site) -> io::Result<()> {
        let error = if self.waiting_spawns.fetch_add(1, Ordering::Relaxed) >= MAX_WAITING_SPAWNS {
            let message = format!("{MAX_WAITING_SPAWNS} tasks are already waiting for that loop");
            io::Error::new(io::ErrorKind::QuotaExceeded, message)
        } else if self.mailbox.post(Mail::Spawn(make, site)).is_err() {
            io::Error::new(io::ErrorKind::NotConnected, "that loop's thread has exited")
        } else {
            return Ok(());
        };
        self.spawn_left_mailbox();
        Err(error)
    }

    pub(super) fn spawn_left_mailbox(&self) {
        self.waiting_spawns.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Names a task without owning it, so a waker may be kept, woken and dropped on any thread.
pub(crate) struct TaskWaker {
    task: Key,
    post: Arc<Post>,
    /// It is in the mailbox, which therefore holds each task at most once.
    posted: AtomicBool,
}

impl TaskWaker {
    pub fn waker(task: Key, post: &Arc<Post>) -> Waker {
        Arc::new(TaskWaker { task, post: post.clone(), posted: AtomicBool::new(false) }).into()
    }

    /// The task to poll. That poll sees what was done before any wake-up that found it posted.
    pub fn received(&self) -> Key {
        self.posted.swap(false, Ordering::AcqRel);
        self.task
    }
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let woken_here = current::if_running(|runtime| {
            let is_ours = Arc::ptr_eq(runtime.scheduler.post(), &self.post);
            is_ours.then(|| runtime.scheduler.schedule(self.task))
        });
        if woken_here.flatten().is_none() && !self.posted.swap(true, Ordering::AcqRel) {
            // If the loop is gone, so is the task.
            drop(self.post.mailbox.post(Mail::Wake(self.clone())));
        }
    }
}

#[cfg(all(lapio_loom, test))]
mod models {
    use super::*;
    use lapio_driver::slots::Slots;
    use lapio_driver::sync::Doorbell;

    /// A wake-up that is lost, or whose poll misses what came before it, shows as a deadlock.
    #[test]
    fn task_woken_from_other_threads_is_polled_and_sees_their_work() {
        loom::model(|| {
            let doorbell = Arc::new(Doorbell::default());
            let post = Arc::new(Post::new(doorbell.clone().into()));
            let task = Slots::default().insert(());
            let waker = TaskWaker::waker(task, &post);
            let work = Arc::new([AtomicBool::new(false), AtomicBool::new(false)]);
            for index in 0..work.len() {
                let (waker, work) = (waker.clone(), work.clone());
                loom::thread::spawn(move || {
                    work[index].store(true, Ordering::Relaxed);
                    waker.wake();
                });
            }
            loop {
                doorbell.0.wait();
                let mut mail = Vec::new();
                post.mailbox.collect(&mut mail);
                let woken = match &mail[..] {
                    [] => continue,
                    [Mail::Wake(woken)] => woken,
                    _ => panic!("the mailbox holds a task at most once"),
                };
                assert_eq!(woken.received(), task);
                if work.iter().all(|done| done.load(Ordering::Relaxed)) {
                    return post.mailbox.close();
                }
            }
        });
    }
}
