//! Work that is sent away and awaited, by one task or by 64: to a loop on another core, to the
//! blocking pool, or to a child process, whose own CPU is not counted.

use super::*;
use std::process::{Command, Output};
use std::sync::{LazyLock, mpsc};

const CALLS: usize = 200;
const CHILDREN: usize = 20;
const NO_PEER: Option<fn() -> Result<()>> = None;

pub fn works() -> Vec<Work> {
    let lapio = || {
        alone(CHILDREN, || {
            on_lapio([children(|echo| lapio::process::Command::from(echo).output())])
        })
    };
    let tokio = || {
        alone(CHILDREN, || {
            on_tokio([children(|echo| tokio::process::Command::from(echo).output())])
        })
    };
    let floor =
        || alone(CHILDREN, || on_lapio([children(|mut echo| std::future::ready(echo.output()))]));
    vec![
        work("cross-thread", "call", || lapio_loop(1), || tokio_loop(1)),
        work("cross-thread-64", "call", || lapio_loop(64), || tokio_loop(64)),
        work("spawn-blocking", "call", || lapio_pool(1), || tokio_pool(1)),
        work("spawn-blocking-64", "call", || lapio_pool(64), || tokio_pool(64)),
        work("child", "child", lapio, tokio).and("floor", floor),
    ]
}

/// Has numbers doubled by `call`, one at a time.
async fn caller<E: Into<io::Error>, F>(call: impl Fn(usize) -> F) -> Result<()>
where
    F: Future<Output = std::result::Result<usize, E>>,
{
    for number in 0..CALLS {
        assert_eq!(call(number).await.map_err(E::into)?, 2 * number);
    }
    Ok(())
}

/// Starts a loop on the other core, which sends back its handle.
fn far<H: Send + 'static>(run: fn(mpsc::Sender<H>)) -> H {
    let (back, handle) = mpsc::channel();
    thread::spawn(move || (pin(Some(1)), run(back)));
    handle.recv().unwrap()
}

fn lapio_loop(tasks: usize) -> Result<Cost> {
    use lapio::runtime::Handle;
    static FAR: LazyLock<Handle> = LazyLock::new(|| {
        far(|back| back.send(Handle::current()).map_or((), |()| lapio::run(std::future::pending())))
    });
    let call = |n| FAR.spawn(move || async move { 2 * n }).unwrap();
    beside(tasks * CALLS, NO_PEER, || on_lapio((0..tasks).map(|_| caller(call))))
}

fn tokio_loop(tasks: usize) -> Result<Cost> {
    static FAR: LazyLock<tokio::runtime::Handle> = LazyLock::new(|| {
        far(|back| {
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            back.send(runtime.handle().clone())
                .map_or((), |()| runtime.block_on(std::future::pending()))
        })
    });
    beside(tasks * CALLS, NO_PEER, || {
        on_tokio((0..tasks).map(|_| caller(|n| FAR.spawn(async move { 2 * n }))))
    })
}

fn lapio_pool(tasks: usize) -> Result<Cost> {
    alone(tasks * CALLS, || {
        on_lapio((0..tasks).map(|_| caller(|n| lapio::spawn_blocking(move || 2 * n))))
    })
}

fn tokio_pool(tasks: usize) -> Result<Cost> {
    alone(tasks * CALLS, || {
        on_tokio((0..tasks).map(|_| caller(|n| tokio::task::spawn_blocking(move || 2 * n))))
    })
}

async fn children<F: Future<Output = Result<Output>>>(run: fn(Command) -> F) -> Result<()> {
    for _ in 0..CHILDREN {
        assert_eq!(run(Command::new("/bin/echo")).await?.stdout, b"\n");
    }
    Ok(())
}
