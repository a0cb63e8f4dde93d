//! What each peer costs where the kernel costs little:
//! `op-cost-peers tokio|compio|monoio|pread spawn|timeout|read SECONDS`.
//!
//! All are timed inside a task, since a future given to `block_on` is slower to wake.
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use tools::{BLOCK, HOUR, PendingOnce, argument, check_first_block, seconds_argument, time};

async fn on_tokio(operation: &str, span: Duration, path: &Path) {
    match operation {
        "spawn" => time!(span, tokio::spawn(async {}).await.unwrap()),
        "timeout" => time!(span, tokio::time::timeout(HOUR, PendingOnce::default()).await.unwrap()),
        "read" => {
            // `tokio::fs` has no positional read. This is its way, less a seek and a copy.
            let file = &*Box::leak(Box::new(std::fs::File::open(path).unwrap()));
            let mut block = vec![0; BLOCK];
            time!(span, {
                let read = move || file.read_exact_at(&mut block, 0).map(|()| block);
                block = tokio::task::spawn_blocking(read).await.unwrap().unwrap();
            });
            check_first_block(&block);
        }
        other => panic!("no operation is named {other}"),
    }
}

async fn on_compio(operation: &str, span: Duration, path: &Path) {
    use compio::io::AsyncReadAt;
    use compio::time::timeout;
    match operation {
        "spawn" => time!(span, compio::runtime::spawn(async {}).await.unwrap()),
        "timeout" => time!(span, timeout(HOUR, PendingOnce::default()).await.unwrap()),
        "read" => {
            let file = compio::fs::File::open(path).await.unwrap();
            let mut block = Vec::with_capacity(BLOCK);
            time!(span, block = file.read_at(block, 0).await.1);
            check_first_block(&block);
        }
        other => panic!("no operation is named {other}"),
    }
}

async fn on_monoio(operation: &str, span: Duration, path: &Path) {
    use monoio::time::timeout;
    match operation {
        "spawn" => time!(span, monoio::spawn(async {}).await),
        "timeout" => time!(span, timeout(HOUR, PendingOnce::default()).await.unwrap()),
        "read" => {
            let file = monoio::fs::File::open(path).await.unwrap();
            let mut block = Vec::with_capacity(BLOCK);
            time!(span, block = file.read_at(block, 0).await.1);
            check_first_block(&block);
        }
        other => panic!("no operation is named {other}"),
    }
}

fn main() -> std::io::Result<()> {
    let (runtime, operation): (String, String) = (argument(1), argument(2));
    let (span, path) = (seconds_argument(3), std::env::current_exe()?);
    let (operation, path): (&'static str, &'static Path) =
        (operation.leak(), Box::leak(path.into()));
    match runtime.as_str() {
        "tokio" => tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?
            .block_on(async { tokio::spawn(on_tokio(operation, span, path)).await.unwrap() }),
        "compio" => compio::runtime::Runtime::new()?.block_on(async {
            compio::runtime::spawn(on_compio(operation, span, path)).await.unwrap()
        }),
        "monoio" => monoio::RuntimeBuilder::<monoio::IoUringDriver>::new()
            .enable_timer()
            .build()?
            .block_on(async { monoio::spawn(on_monoio(operation, span, path)).await }),
        "pread" => {
            let (file, mut block) = (std::fs::File::open(path)?, [0; BLOCK]);
            time!(span, file.read_exact_at(&mut block, 0)?);
            check_first_block(&block);
        }
        other => panic!("no runtime is named {other}"),
    }
    Ok(())
}
