//! A short queue for work that is too slow to do for every client at once.

use std::sync::Arc;

use http::StatusCode;
use tokio::sync::Semaphore;

use crate::limits;

pub struct Jobs {
    admitted: Semaphore,
    running: Arc<Semaphore>,
}

impl Jobs {
    pub fn new(at_once: usize) -> Self {
        let admitted = Semaphore::new(at_once + limits::QUEUED_JOBS);
        Jobs { admitted, running: Arc::new(Semaphore::new(at_once)) }
    }

    /// Runs `job` in its turn, or refuses if the queue is full. A job that has started keeps its
    /// place to the end, so a client cannot start more by hanging up.
    pub async fn run<T: 'static>(
        &self,
        job: impl Future<Output = T> + 'static,
    ) -> Result<T, StatusCode> {
        let _admitted = self.admitted.try_acquire().or(Err(StatusCode::SERVICE_UNAVAILABLE))?;
        let running = self.running.clone().acquire_owned().await;
        let task = lapio::spawn(async move {
            let _running = running;
            job.await
        });
        task.await.or(Err(StatusCode::INTERNAL_SERVER_ERROR))
    }
}
