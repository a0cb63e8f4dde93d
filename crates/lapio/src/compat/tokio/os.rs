//! Having tokio wake a task when a loop's descriptor is ready.

#[cfg(windows)]
pub(super) use lapio_driver::os::Watcher as Doorbell;
#[cfg(unix)]
pub(super) use unix::Doorbell;

#[cfg(unix)]
mod unix {
    use std::io;
    use std::os::fd::OwnedFd;
    use std::task::{Context, Poll};
    use tokio::io::Interest;
    use tokio::io::unix::AsyncFd;

    pub struct Doorbell(AsyncFd<OwnedFd>);

    impl Doorbell {
        #[allow(deprecated, reason = "it is sound for an `OwnedFd`, and its successor is `unsafe`")]
        pub fn new(descriptor: OwnedFd) -> io::Result<Doorbell> {
            AsyncFd::with_interest(descriptor, Interest::READABLE).map(Doorbell)
        }

        /// Forgets the rings so far, and has the task woken at the next.
        pub fn listen(&self, cx: &mut Context<'_>) {
            // It fails only once the runtime has shut down, and then polls no task.
            while let Poll::Ready(Ok(mut rung)) = self.0.poll_read_ready(cx) {
                rung.clear_ready();
            }
        }
    }
}
