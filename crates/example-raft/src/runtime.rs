//! openraft's tasks and timers, on lapio. Its channels stay tokio's, which need no runtime.

use lapio::{task, time};
use openraft::{AsyncRuntime, TokioRuntime};
use std::time::{Duration, Instant};

#[derive(Debug)]
pub struct Lapio;

impl AsyncRuntime for Lapio {
    type JoinError = task::JoinError;
    type JoinHandle<T: 'static> = task::JoinHandle<T>;
    type Sleep = time::Sleep;
    type Instant = Instant;
    type TimeoutError = time::Elapsed;
    type Timeout<R, F: Future<Output = R>> = time::Timeout<F>;
    type ThreadLocalRng = rand::rngs::ThreadRng;
    type Mpsc = <TokioRuntime as AsyncRuntime>::Mpsc;
    type Watch = <TokioRuntime as AsyncRuntime>::Watch;
    type Oneshot = <TokioRuntime as AsyncRuntime>::Oneshot;
    type Mutex<T: 'static> = <TokioRuntime as AsyncRuntime>::Mutex<T>;

    fn new(_threads: usize) -> Lapio {
        Lapio
    }

    fn block_on<F: Future<Output = T>, T>(&mut self, future: F) -> T {
        lapio::run(future)
    }

    fn spawn<F: Future + 'static>(future: F) -> task::JoinHandle<F::Output> {
        lapio::spawn(future)
    }

    fn is_panic(error: &task::JoinError) -> bool {
        error.is_panic()
    }

    fn sleep(duration: Duration) -> time::Sleep {
        time::sleep(duration)
    }

    fn sleep_until(deadline: Instant) -> time::Sleep {
        time::sleep_until(deadline)
    }

    fn timeout<R, F: Future<Output = R>>(duration: Duration, future: F) -> time::Timeout<F> {
        time::timeout(duration, future)
    }

    fn timeout_at<R, F: Future<Output = R>>(deadline: Instant, future: F) -> time::Timeout<F> {
        time::timeout_at(deadline, future)
    }

    fn thread_rng() -> rand::rngs::ThreadRng {
        rand::rng()
    }
}
