//! What a request costs its client, on one thread:
//! `clients lapio|reqwest http|h2c ADDRESS PATH BYTES AT_ONCE SECONDS`.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tools::{argument, cpu_time, loopback_argument, seconds_argument};

/// Keeps `AT_ONCE` tasks fetching, and prints the CPU time of one request after a warm-up.
async fn measure<T: Future>(
    spawn: impl Fn(std::pin::Pin<Box<dyn Future<Output = ()>>>) -> T,
    fetch: impl AsyncFn() -> usize + 'static,
) {
    let (bytes, fetch, mut cost): (usize, _, _) = (argument(5), Rc::new(fetch), 0.0);
    for span in [Duration::from_millis(30), seconds_argument(7)] {
        let (end, cpu, count) = (Instant::now() + span, cpu_time(0), Rc::new(Cell::new(0.0)));
        let tasks = (0..argument(6)).map(|_: usize| {
            let (fetch, count) = (fetch.clone(), count.clone());
            spawn(Box::pin(async move {
                while Instant::now() < end {
                    assert_eq!(fetch().await, bytes, "the body has the wrong length");
                    count.set(count.get() + 1.0);
                }
            }))
        });
        for task in tasks.collect::<Vec<_>>() {
            task.await;
        }
        cost = (cpu_time(0) - cpu).as_secs_f64() * 1e6 / count.get();
    }
    println!(r#"{{"cpu_us": {cost}}}"#);
}

fn main() {
    let (scheme, path): (String, String) = (argument(2), argument(4));
    let place = format!("{}/{path}", loopback_argument(3));
    if argument::<String>(1) == "lapio" {
        let (client, url) = (lapio_http::Client::new(), format!("{scheme}://{place}"));
        let spawn = |work| {
            let task = lapio::spawn(work);
            async { task.await.unwrap() }
        };
        return lapio::run(measure(spawn, async move || {
            let (mut response, mut len) = (client.get(&url).await.unwrap(), 0);
            while let Some(chunk) = response.body().next().await.unwrap() {
                len += chunk.len();
            }
            len
        }));
    }
    let builder = reqwest::Client::builder().no_proxy();
    let builder = if scheme == "h2c" { builder.http2_prior_knowledge() } else { builder };
    let (client, url) = (builder.build().unwrap(), format!("http://{place}"));
    let spawn = |work| {
        let task = tokio::task::spawn_local(work);
        async { task.await.unwrap() }
    };
    let measuring = measure(spawn, async move || {
        let (mut response, mut len) = (client.get(&url).send().await.unwrap(), 0);
        while let Some(chunk) = response.chunk().await.unwrap() {
            len += chunk.len();
        }
        len
    });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    tokio::task::LocalSet::new().block_on(&runtime, measuring);
}
