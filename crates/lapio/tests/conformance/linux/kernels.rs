//! Where a kernel, or an older one, does not do what one would assume. `.ci/linux-6.1` runs these where they bite.

use std::io::{self, Write};
use std::net::Shutdown;
use std::thread;

use lapio::net::{TcpListener, TcpStream};
use lapio::os::Descriptor;
use lapio::runtime::Backend;
use lapio::time::sleep;

use super::strace;
use crate::harness::{Case, Need};
use crate::queues::assert_idle;
use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![
        Case::task(long_send_file_leaves_no_cork_behind).real_os(),
        Case::task(blocked_send_to_a_peer_that_has_finished_sending_does_not_spin).real_os(),
        Case::plain(forked_child_that_exits_leaves_the_parents_operations_alone).real_os(),
        Case::plain(forked_child_leaves_an_older_ring_alone)
            .only(Backend::IoUring)
            .needs(Need::Strace),
        Case::plain(error_of_a_connection_in_the_backlog_is_not_the_listeners).needs(Need::Strace),
        Case::plain(send_file_on_the_loop_outlasts_a_signal).needs(Need::Strace),
    ]
}

/// Most kernels end every poll on a ring once the peer's FIN has come, even a poll for room to write.
async fn blocked_send_to_a_peer_that_has_finished_sending_does_not_spin() -> io::Result<()> {
    let (folder, content) = (Folder::new(), pattern(1, LARGE));
    let file = folder.file("data", &content).await?;
    type Way<'a> = &'a dyn Fn(&TcpStream) -> lapio::Op<()>;
    let ways: [Way<'_>; 2] = [&|stream| stream.send(content.clone()), &|stream| {
        stream.send_file(&file, 0, LARGE as u64)
    }];
    for send in ways {
        for abort in [false, true] {
            let (stream, peer) = std_pair().await?;
            peer.shutdown(Shutdown::Write)?;
            let sent = send(&stream);
            sleep(10 * MOMENT).await;
            assert_idle().await;
            if abort {
                stream.abort();
                assert!(sent.await.is_err() && read_to_end(peer).is_err());
                continue;
            }
            let reader = thread::spawn(|| read_to_end(peer));
            sent.await?;
            stream.close().await?;
            assert_bytes(&reader.join().unwrap()?, &content);
        }
    }
    Ok(())
}

/// The child's exit drops its copy of the loop, whose ring is memory that it shares with its parent.
fn forked_child_that_exits_leaves_the_parents_operations_alone() -> io::Result<()> {
    let listener = std::net::TcpListener::bind(LOOPBACK)?;
    let mut peer = std::net::TcpStream::connect(listener.local_addr()?)?;
    let stream = TcpStream::from_std(listener.accept()?.0)?;
    let mut received = stream.recv();
    assert!(lapio::run(stays_pending(&mut received)));
    peer.write_all(b"for the parent")?;
    // A read that misses the inline path, so that its completion waits in the ring.
    let (folder, content) = (Folder::new(), pattern(1, LARGE));
    std::fs::write(folder.path("data"), &content)?;
    let read = lapio::fs::File::open(folder.path("data")).wait()?.read_at(0, LARGE);
    thread::sleep(5 * MOMENT);

    // SAFETY: the child only exits, and the other threads are waiting, with no lock held.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::exit(0);
        }
        let mut status = -1;
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
    }
    assert_bytes(&received.wait()?, b"for the parent");
    assert_bytes(&read.wait()?, &content);
    Ok(())
}

/// Without the flags of Linux 6.1, the kernel would let the child enter the ring and take its completions.
fn forked_child_leaves_an_older_ring_alone() -> io::Result<()> {
    let options = ["--inject=io_uring_setup:error=EINVAL:when=1"];
    strace::trace(&options, forked_child_that_exits_leaves_the_parents_operations_alone).map(drop)
}

fn error_of_a_connection_in_the_backlog_is_not_the_listeners() -> io::Result<()> {
    let trace = strace::trace(&["--inject=accept4:error=EHOSTUNREACH:when=1"], || {
        let listener = TcpListener::bind(LOOPBACK)?;
        let client = std::net::TcpStream::connect(listener.local_addr()?)?;
        assert_eq!(listener.accept().wait()?.1, client.local_addr()?);
        Ok(())
    })?;
    assert!(trace.all().iter().any(|call| call.contains("INJECTED")));
    Ok(())
}

fn send_file_on_the_loop_outlasts_a_signal() -> io::Result<()> {
    let trace = strace::trace(&["--inject=sendfile:error=EINTR:when=1"], || {
        // In memory, so that the loop itself sends it.
        let mut file = tempfile::tempfile_in("/dev/shm")?;
        file.write_all(b"whole")?;
        lapio::run(async {
            let (file, (near, far)) = (lapio::fs::File::from_std(file).await?, pair().await?);
            near.send_file(&file, 0, 5).await?;
            assert_bytes(&far.recv_exact(5).await?, b"whole");
            Ok(())
        })
    })?;
    assert!(trace.all().iter().any(|call| call.contains("INJECTED")));
    Ok(())
}

/// The cork would hold the file's last bytes, and each later send's, for 200 ms.
async fn long_send_file_leaves_no_cork_behind() -> io::Result<()> {
    let (folder, content) = (Folder::new(), pattern(1, LARGE + 1));
    let (file, (near, far)) = (folder.file("data", &content).await?, narrow_pair().await?);
    // The machine's default may be BBR, which is never corked.
    near.with_fd(|fd| socket2::SockRef::from(&fd).set_tcp_congestion(b"reno"))??;
    drop(near.send_file(&file, 0, content.len() as u64));
    assert_bytes(&far.recv_exact(content.len()).await?, &content);
    assert!(!socket2::SockRef::from(&near.into_std().await?.0).tcp_cork()?);
    Ok(())
}
