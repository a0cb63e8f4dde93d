//! Blocking work, as an operation that can fail like any other.

use std::io;

pub async fn off_loop<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    lapio::spawn_blocking(work).await.map_err(|error| io::Error::other(error.to_string()))
}
