//! A thread's end finishes its writes and sends, with no call to `run` or `drain`. So does `main`'s.

use std::path::Path;
use std::process::Command;
use std::{env, io, thread};

use lapio::fs::OpenOptions;
use lapio::net::TcpStream;

use crate::harness::Case;
use crate::support::*;

/// Tells this program to be a plain `main` that writes to the file that it names.
const FILE: &str = "LAPIO_PLAIN_MAIN_FILE";
const EXIT_IN_TASK: &str = "LAPIO_PLAIN_MAIN_EXITS_IN_A_TASK";
const PEER: &str = "LAPIO_PLAIN_MAIN_PEER";

pub fn cases() -> Vec<Case> {
    vec![
        Case::plain(thread_finishes_its_writes_and_sends).real_os(),
        Case::plain(main_finishes_its_writes_and_sends).real_os(),
        #[cfg(unix)]
        Case::plain(exit_within_a_task_finishes_its_writes_and_sends).real_os(),
        Case::plain(thread_finishes_what_its_tasks_held_and_runs_no_callback).real_os(),
        Case::plain(thread_resets_a_stream_whose_peer_takes_nothing).real_os(),
    ]
}

fn start_work(path: &Path, peer: &str) -> io::Result<()> {
    let file = OpenOptions::new().append(true).create(true).open(path).wait()?;
    let stream = TcpStream::connect(peer).wait()?;
    stream.set_send_buffer_size(64 << 10)?;
    pattern(1, 1000).chunks(10).for_each(|piece| drop(file.append(piece.to_vec())));
    drop(stream.send(pattern(2, LARGE)));
    Ok(())
}

/// Checks that all of `start_work` is done by the time that `work` returns.
fn assert_finished(work: impl FnOnce(&Path, &str) -> io::Result<()>) -> io::Result<()> {
    let (folder, listener) = (Folder::new(), std::net::TcpListener::bind(LOOPBACK)?);
    let address = listener.local_addr()?.to_string();
    let reader = thread::spawn(move || read_to_end(listener.accept()?.0));
    work(&folder.path("data"), &address)?;
    assert_bytes(&std::fs::read(folder.path("data"))?, &pattern(1, 1000));
    assert_bytes(&reader.join().unwrap()?, &pattern(2, LARGE));
    Ok(())
}

fn thread_finishes_its_writes_and_sends() -> io::Result<()> {
    assert_finished(|path, peer| {
        let (path, peer) = (path.to_owned(), peer.to_owned());
        thread::spawn(move || start_work(&path, &peer)).join().unwrap()
    })
}

/// Says whether this process was started to be that `main`, which must then return.
pub fn act_as_plain_main() -> bool {
    let orders = env::var_os(FILE).zip(env::var(PEER).ok());
    let is_main = orders.map(|(path, peer)| start_work(path.as_ref(), &peer).unwrap()).is_some();
    if is_main && env::var_os(EXIT_IN_TASK).is_some() {
        lapio::run(async { drop(lapio::spawn(async { std::process::exit(7) }).await) });
    }
    is_main
}

#[cfg(unix)]
fn exit_within_a_task_finishes_its_writes_and_sends() -> io::Result<()> {
    assert_finished(|path, peer| {
        let mut again = Command::new(env::current_exe()?);
        let status = again.env(FILE, path).env(PEER, peer).env(EXIT_IN_TASK, "1").status()?;
        assert_eq!(status.code(), Some(7));
        Ok(())
    })
}

fn main_finishes_its_writes_and_sends() -> io::Result<()> {
    assert_finished(|path, peer| {
        let status = Command::new(env::current_exe()?).env(FILE, path).env(PEER, peer).status()?;
        assert!(status.success());
        Ok(())
    })
}

fn thread_finishes_what_its_tasks_held_and_runs_no_callback() -> io::Result<()> {
    let (to_reader, peer) = std::sync::mpsc::channel();
    let thread = thread::spawn(move || {
        let (stream, peer) = lapio::run(std_pair())?;
        to_reader.send(peer).unwrap();
        stream.send(pattern(1, LARGE)).on_complete(|_| panic!("the thread had ended"));
        let farewell = OnDrop(move || drop(stream.send("farewell")));
        lapio::spawn(async move { drop(farewell) });
        io::Result::Ok(())
    });
    let received = read_to_end(peer.recv().unwrap())?;
    assert_bytes(&received, &[&pattern(1, LARGE)[..], b"farewell"].concat());
    thread.join().unwrap()
}

fn thread_resets_a_stream_whose_peer_takes_nothing() -> io::Result<()> {
    let thread = thread::spawn(|| {
        let (stream, peer) = lapio::run(std_pair())?;
        stream.set_linger(MOMENT);
        drop(stream.send(pattern(1, LARGE)));
        io::Result::Ok(peer)
    });
    assert!(read_to_end(thread.join().unwrap()?).is_err(), "half a message ended cleanly");
    Ok(())
}
