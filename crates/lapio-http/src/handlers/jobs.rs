//! A short queue for work that is too slow to do for every client at once.

use std::sync::Arc;

use http::StatusCode;
use tokio::sync::Semaphore;

use crate::limits;
use crate::message::{Quota, Request};

pub struct Jobs {
    admitted: Arc<Quota>,
    running: Arc<Semaphore>,
}

impl Jobs {
    pub fn new(at_once: usize) -> Self {
        let admitted = Quota::new(at_once + limits::QUEUED_JOBS);
        Jobs { admitted, running: Arc::new(Semaphore::new(at_once)) }
    }

    /// Runs `job` in its turn, or refuses if the queue is full. A job that has started keeps its
    /// place to the end, so a client cannot start more by hanging up.
    pub async fn run<T: 'static>(
        &self,
        request: &Request,
        job: impl Future<Output = T> + 'static,
    ) -> Result<T, StatusCode> {
        let share = if self.admitted.is_spent() { None } else { self.admitted.take(request).await };
        let _share = share.ok_or(StatusCode::SERVICE_UNAVAILABLE)?;
        let running = self.running.clone().acquire_owned().await;
        let task = lapio::spawn(async move {
            let _running = running;
            job.await
        });
        task.await.or(Err(StatusCode::INTERNAL_SERVER_ERROR))
    }
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_few_http2_connections_leave_room_in_the_queue() {
        lapio::sim::Simulator::new().check(0..1, async || {
            let (jobs, slow) =
                (Rc::new(Jobs::new(1)), || lapio::time::sleep(Duration::from_secs(1)));
            for _ in 0..5 {
                let request =
                    Rc::new(Request { version: http::Version::HTTP_2, ..Request::default() });
                for (jobs, request) in vec![(jobs.clone(), request); limits::http2::STREAMS] {
                    lapio::spawn(
                        async move { jobs.run(&request, async move { slow().await }).await },
                    );
                }
            }
            slow().await;
            assert_eq!(jobs.run(&Request::default(), async {}).await, Ok(()));
        });
    }
}
