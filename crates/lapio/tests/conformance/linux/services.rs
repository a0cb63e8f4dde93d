//! What a program needs to run as a service: a sandbox, a restart, a log, and files that it hands on.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::{fs, thread};

use lapio::fs::File;
use lapio::net::{TcpListener, TcpStream, UdpSocket};

use super::{process, strace};
use crate::harness::{Case, Need};
use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![
        Case::plain(every_system_call_is_one_that_systemd_allows).needs(Need::Strace),
        Case::plain(sandbox_that_kills_for_cachestat_finds_no_cause).real_os(),
        Case::plain(hot_file_is_sent_by_the_loop_whoever_owns_it).real_os(),
        Case::plain(bind_waits_for_a_port_that_is_about_to_be_free).real_os(),
        Case::task(script_can_be_run_as_soon_as_it_is_closed).real_os(),
        Case::plain(subscriber_may_send_the_loops_warnings_through_it).real_os(),
        Case::plain(subscriber_may_use_the_loop_that_is_starting).unnamed_backend(),
    ]
}

/// Uses every path that files have on the loop and on the pool.
async fn use_files_and_sockets() -> io::Result<()> {
    exercise_the_loop().await?;
    let (folder, (near, far)) = (Folder::new(), pair().await?);
    folder.file("data", &pattern(1, LARGE)).await?.close().await?;
    let file = File::open(folder.path("data")).await?;
    for len in [LARGE, LARGE, 100] {
        drop(near.send_file(&file, 0, len as u64));
        assert_bytes(&far.recv_exact(len).await?, &pattern(1, len));
    }
    lapio::fs::metadata(folder.path("data")).await.map(drop)
}

/// The calls in one of systemd's sets, and in the sets that it names.
fn allowed_by(set: &str) -> BTreeSet<String> {
    let output = Command::new("systemd-analyze").args(["syscall-filter", set]).output().unwrap();
    let listing = String::from_utf8(output.stdout).unwrap();
    let names = listing.lines().skip(1).map(str::trim).filter(|line| !line.starts_with('#'));
    names
        .flat_map(
            |name| if name.starts_with('@') { allowed_by(name) } else { [name.into()].into() },
        )
        .collect()
}

fn every_system_call_is_one_that_systemd_allows() -> io::Result<()> {
    let trace = strace::trace(&[], || lapio::run(use_files_and_sockets()))?;
    let allowed = allowed_by("@system-service");
    let made: BTreeSet<_> = trace
        .of_every_thread()
        .filter_map(|line| line.split_once('('))
        .map(|(name, _)| name)
        .collect();
    assert!(made.contains("sendfile") && made.contains("fsync"), "{made:?}");
    // Newer systemds allow this call, and Debian 12's does not.
    let refused = |name: &&&str| !allowed.contains(**name) || **name == "cachestat";
    assert_eq!(made.iter().filter(refused).collect::<Vec<_>>(), [&""; 0]);
    Ok(())
}

fn sandbox_that_kills_for_cachestat_finds_no_cause() -> io::Result<()> {
    const CACHESTAT: libc::c_long = 451;
    process::kill_for(&[CACHESTAT])?;
    lapio::run(use_files_and_sockets())?;
    assert_ne!(File::open("/proc/self/exe").wait()?.is_cached(0, 1), Some(true));
    Ok(())
}

fn hot_file_is_sent_by_the_loop_whoever_owns_it() -> io::Result<()> {
    const LEN: usize = 32 << 10;
    const NOBODY: libc::uid_t = 65534;
    // It is root's, so a user who is not root does not own it.
    let (path, content) = ("/bin/sh", fs::read("/bin/sh")?);
    // SAFETY: this changes only who the thread is to file systems, and fails if it is not root.
    unsafe { libc::setfsuid(NOBODY) };
    lapio::run(async {
        let (file, (near, far)) = (File::open(path).await?, pair().await?);
        // Where a read cannot tell what is in memory, a pool thread goes first, once a second.
        for _ in 0..100 {
            let sent = poll_once(&mut near.send_file(&file, 0, LEN as u64)).await;
            assert_bytes(&far.recv_exact(LEN).await?, &content[..LEN]);
            if sent.is_ready() {
                return Ok(());
            }
        }
        panic!("no send was done within its call");
    })
}

fn bind_waits_for_a_port_that_is_about_to_be_free() -> io::Result<()> {
    fn frees_soon<T: Send + 'static>(socket: T) -> thread::JoinHandle<()> {
        thread::spawn(move || {
            thread::sleep(MOMENT);
            drop(socket);
        })
    }
    // On a busy machine the holder may be later than a bind waits for.
    let is_ridden_out = |attempt: &dyn Fn() -> io::Result<()>| (0..5).any(|_| attempt().is_ok());
    lapio::runtime::backend();
    assert!(is_ridden_out(&|| {
        let holder = std::net::TcpListener::bind(LOOPBACK)?;
        let (address, _freeing) = (holder.local_addr()?, frees_soon(holder));
        TcpListener::bind(address).map(drop)
    }));
    assert!(is_ridden_out(&|| {
        let holder = std::net::UdpSocket::bind(LOOPBACK)?;
        let (address, _freeing) = (holder.local_addr()?, frees_soon(holder));
        UdpSocket::bind(address).map(drop)
    }));
    let holder = std::net::TcpListener::bind(LOOPBACK)?;
    assert_eq!(error_kind(TcpListener::bind(holder.local_addr()?)), ErrorKind::AddrInUse);
    Ok(())
}

async fn script_can_be_run_as_soon_as_it_is_closed() -> io::Result<()> {
    let folder = Folder::new();
    for _ in 0..20 {
        let file = File::create(folder.path("script")).await?;
        fs::set_permissions(folder.path("script"), fs::Permissions::from_mode(0o755))?;
        drop((file.write_at(0, "#!/bin/sh\n"), file.sync_data()));
        file.close().await?;
        assert!(Command::new(folder.path("script")).status()?.success());
    }
    // One of those would let go of the file too late, though far too seldom for the above to show.
    let name = |thread: io::Result<fs::DirEntry>| fs::read(thread.ok()?.path().join("comm")).ok();
    assert!(
        !fs::read_dir("/proc/self/task")?.filter_map(name).any(|name| name.starts_with(b"iou-wrk"))
    );
    Ok(())
}

/// Calls a function for each event.
struct OnEvent(fn());

impl tracing::Subscriber for OnEvent {
    fn event(&self, _: &tracing::Event<'_>) {
        (self.0)();
    }

    fn enabled(&self, _: &tracing::Metadata<'_>) -> bool {
        true
    }

    fn new_span(&self, _: &tracing::span::Attributes<'_>) -> tracing::span::Id {
        tracing::span::Id::from_u64(1)
    }

    fn record(&self, _: &tracing::span::Id, _: &tracing::span::Record<'_>) {}
    fn record_follows_from(&self, _: &tracing::span::Id, _: &tracing::span::Id) {}
    fn enter(&self, _: &tracing::span::Id) {}
    fn exit(&self, _: &tracing::span::Id) {}
}

fn subscriber_may_send_the_loops_warnings_through_it() -> io::Result<()> {
    thread_local!(static LOG: std::cell::OnceCell<TcpStream> = const { std::cell::OnceCell::new() });
    let (log, mut reader) = lapio::run(std_pair())?;
    LOG.with(|cell| cell.set(log)).unwrap();
    let send = || LOG.with(|log| drop(log.get().unwrap().send("!")));
    tracing::subscriber::set_global_default(OnEvent(send)).unwrap();

    let full = lapio::fs::OpenOptions::new().write(true).open("/dev/full").wait()?;
    drop(full.write_at(0, "lost"));
    lapio::drain();
    reader.read_exact(&mut [0])?;

    let listener = TcpListener::bind(LOOPBACK)?;
    let _client = std::net::TcpStream::connect(listener.local_addr()?)?;
    let limit = process::limit_descriptors(u64::MAX);
    process::limit_descriptors(0);
    let accept = listener.accept();
    process::limit_descriptors(limit);
    accept.wait()?;
    reader.read_exact(&mut [0])
}

fn subscriber_may_use_the_loop_that_is_starting() -> io::Result<()> {
    thread_local!(static SEEN: Log<lapio::runtime::Backend> = Log::new());
    process::forbid(&[libc::SYS_io_uring_setup], libc::EPERM)?;
    let note = || SEEN.with(|seen| seen.push(lapio::runtime::backend()));
    tracing::subscriber::set_global_default(OnEvent(note)).unwrap();
    let backend = lapio::runtime::backend();
    assert_eq!(SEEN.with(Log::events), [backend]);
    Ok(())
}
