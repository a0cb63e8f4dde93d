//! lapio's futures under an executor that does not turn its loop, and tokio's context within it.

use crate::support::*;
use futures_lite::future::block_on;
use lapio::net::TcpListener;
use lapio::runtime::Builder;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

const HANG: &str = "LAPIO_TEST_HANG";

#[test]
fn wait_that_nothing_can_end_says_so() {
    if std::env::var_os(HANG).is_some() {
        return drop(block_on(TcpListener::bind("127.0.0.1:0").unwrap().accept()));
    }
    let mut again = Command::new(std::env::current_exe().unwrap());
    again.arg("wait_that_nothing_can_end_says_so").env(HANG, "1");
    let mut child = again.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let stderr = BufReader::new(child.stderr.take().unwrap());
    let (sender, said) = std::sync::mpsc::channel();
    let is_ours = |line: &String| line.starts_with("lapio: ");
    std::thread::spawn(move || sender.send(stderr.lines().map_while(Result::ok).find(is_ours)));
    let said = said.recv_timeout(PATIENCE);
    child.kill().and_then(|()| child.wait()).unwrap();
    assert!(said.unwrap().unwrap().contains("inside `lapio::run`"));
}

#[test]
fn task_that_never_ran_is_reported_when_its_thread_ends() {
    if std::env::var_os(HANG).is_some() {
        return std::thread::spawn(|| drop(lapio::spawn(async {}))).join().unwrap();
    }
    let mut again = Command::new(std::env::current_exe().unwrap());
    let output = again.arg("task_that_never_ran_is_reported").env(HANG, "1").output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(said.contains(file!()) && said.contains("never ran"), "{said}");
}

#[cfg(feature = "tokio")]
mod on_tokio {
    use super::*;
    use futures_lite::future::poll_once;
    use lapio::proactor::Proactor;
    use lapio::time::sleep;
    use std::pin::pin;
    use std::task::{Context, Waker};
    use tokio::runtime::{self, Handle, Runtime};

    fn with_threads() -> Runtime {
        runtime::Builder::new_multi_thread().worker_threads(1).build().unwrap()
    }

    fn without_threads() -> Runtime {
        runtime::Builder::new_current_thread().build().unwrap()
    }

    #[test]
    fn awaiting_panics_with_the_way_out() {
        for tokio in [with_threads(), without_threads()] {
            each_thread(Builder::new(), || {
                let listener = TcpListener::bind("127.0.0.1:0").unwrap();
                for message in [
                    panic_message(|| tokio.block_on(listener.accept())),
                    panic_message(|| tokio.block_on(sleep(MOMENT))),
                    panic_message(|| tokio.block_on(lapio::spawn(async {}))),
                    panic_message(|| tokio.block_on(lapio::task::yield_now())),
                    panic_message(|| tokio.block_on(async { drop(lapio::spawn(async {})) })),
                    panic_message(|| tokio.block_on(async { listener.accept().on_complete(drop) })),
                ] {
                    assert!(message.contains("inside `lapio::run`"), "{message}");
                }
                run(sleep(MOMENT));
            });
        }
    }

    #[test]
    fn spawning_before_run_is_legal_where_tokio_is_only_entered_or_blocking() {
        let (tokio, spawn_and_run) = (with_threads(), || run(lapio::spawn(async { 7 })).unwrap());
        assert_eq!(tokio.block_on(tokio.spawn_blocking(spawn_and_run)).unwrap(), 7);
        let _entered = tokio.enter();
        assert_eq!(spawn_and_run(), 7);
    }

    #[test]
    fn waiting_and_polling_by_hand_are_legal() {
        each_thread(Builder::new(), || {
            without_threads().block_on(async {
                lapio::fs::read_dir(".").wait().unwrap();
                let mut pause = pin!(sleep(MOMENT));
                assert!(pause.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
                let proactor = Proactor::new().unwrap();
                while poll_once(&mut pause).await.is_none() {
                    proactor.handle_events(Some(MOMENT));
                }
            });
        });
    }

    #[test]
    fn tasks_and_handlers_see_the_runtime_that_their_loop_entered() {
        let (tokio, is_entered) = (with_threads(), || Handle::try_current().is_ok());
        each_thread(Builder::new().enter_tokio(tokio.handle().clone()), || {
            assert!(run(lapio::spawn(async move { is_entered() })).unwrap());
            let handled = lapio::spawn(async move { is_entered() });
            Proactor::new().unwrap().handle_events(None);
            assert!(handled.is_finished() && run(handled).unwrap());
            assert!(!is_entered());
        });
    }

    #[test]
    fn runtime_with_no_threads_is_refused() {
        let tokio = without_threads();
        let error = Builder::new().enter_tokio(tokio.handle().clone()).init().unwrap_err();
        assert!(error.to_string().contains("new_multi_thread"), "{error}");
    }
}
