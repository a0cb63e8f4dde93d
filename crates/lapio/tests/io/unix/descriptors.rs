//! Descriptors that lapio did not make.

use crate::harness::Case;
use crate::support::*;
use lapio::os::{Descriptor, Readiness};
use lapio::pipe::{self, Reader, Writer};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};

pub fn cases() -> Vec<Case> {
    vec![
        Case::task(child_is_written_and_read_at_once),
        Case::plain(pipe_goes_to_std_with_its_bytes),
        Case::task(readiness_lasts_as_long_as_the_descriptor_is_ready),
        Case::task(writable_waits_for_room_beside_a_wait_to_read),
        Case::task(hang_up_ends_a_wait),
        Case::task(descriptor_is_lent_until_the_close),
        Case::task(readiness_that_is_dropped_lets_the_file_close),
        Case::task(regular_file_is_ready_or_refused),
        Case::plain(run_does_not_wait_for_readiness),
    ]
}

async fn child_is_written_and_read_at_once() -> io::Result<()> {
    let mut cat = Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let input = Writer::from_std(cat.stdin.take().unwrap())?;
    let output = Reader::from_std(cat.stdout.take().unwrap())?;
    drop(input.send(pattern(1, LARGE)));
    drop(input);
    assert_bytes(&output.recv_exact(LARGE).await?, &pattern(1, LARGE));
    assert!(output.recv().await?.is_empty());
    assert!(cat.wait()?.success());
    Ok(())
}

fn pipe_goes_to_std_with_its_bytes() -> io::Result<()> {
    let (reader, writer) = pipe::new()?;
    drop(writer.send("one two"));
    reader.recv_exact(4).wait()?;
    writer.into_std().wait()?.write_all(b" three")?;
    let (reader, unread) = reader.into_std().wait()?;
    assert_eq!(read_to_end(Read::chain(&*unread, reader))?, b"two three");
    Ok(())
}

async fn readiness_lasts_as_long_as_the_descriptor_is_ready() -> io::Result<()> {
    let (mut reader, mut writer) = io::pipe()?;
    let readiness = Readiness::new(&reader)?;
    assert!(stays_pending(&mut readiness.readable()).await);
    let waits = [readiness.readable(), readiness.readable()];
    writer.write_all(b"x")?;
    for wait in waits {
        wait.await?;
    }
    readiness.readable().await?;
    reader.read_exact(&mut [0])?;
    assert!(stays_pending(&mut readiness.readable()).await);
    Ok(())
}

async fn writable_waits_for_room_beside_a_wait_to_read() -> io::Result<()> {
    let (mut near, mut far) = UnixStream::pair()?;
    near.set_nonblocking(true)?;
    let filled: usize = std::iter::from_fn(|| near.write(&[0; 4096]).ok()).sum();
    let readiness = Readiness::new(&near)?;
    let (mut readable, mut writable) = (readiness.readable(), readiness.writable());
    assert!(stays_pending(&mut writable).await);
    far.read_exact(&mut vec![0; filled])?;
    writable.await?;
    assert!(stays_pending(&mut readable).await);
    far.write_all(b"x")?;
    readable.await
}

async fn hang_up_ends_a_wait() -> io::Result<()> {
    let (reader, writer) = io::pipe()?;
    let mut readable = Readiness::new(&reader)?.readable();
    assert!(stays_pending(&mut readable).await);
    drop(writer);
    readable.await
}

async fn readiness_that_is_dropped_lets_the_file_close() -> io::Result<()> {
    for wait_ends in [true, false] {
        let (mut near, mut far) = UnixStream::pair()?;
        let mut readable = Readiness::new(&near)?.readable();
        assert!(stays_pending(&mut readable).await);
        if wait_ends {
            far.write_all(b"x")?;
            (&mut readable).await?;
            near.read_exact(&mut [0])?;
        }
        drop((readable, near));
        far.set_nonblocking(true)?;
        until("the peer sees the end", || matches!(far.read(&mut [0]), Ok(0))).await;
    }
    Ok(())
}

async fn regular_file_is_ready_or_refused() -> io::Result<()> {
    if let Err(error) = Readiness::new(tempfile::tempfile()?)?.readable().await {
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(error.to_string().contains("regular file"), "{error}");
    }
    Ok(())
}

fn run_does_not_wait_for_readiness() -> io::Result<()> {
    let ((reader, _writer), called) = (io::pipe()?, Flag::default());
    let (readiness, flag) = (Readiness::new(&reader)?, called.clone());
    lapio::run(async { readiness.readable().on_complete(move |_| flag.set()) });
    assert!(!called.is_set());
    Ok(())
}

async fn descriptor_is_lent_until_the_close() -> io::Result<()> {
    let (near, _far) = pair().await?;
    near.with_fd(|fd| socket2::SockRef::from(&fd).set_ttl_v4(7))??;
    assert_eq!(near.ttl()?, 7);
    near.abort();
    assert_eq!(error_kind(near.with_fd(|_| ())), ErrorKind::NotConnected);

    let folder = Folder::new();
    let file = folder.file("data", b"four").await?;
    let copy = std::fs::File::from(file.with_fd(|fd| fd.try_clone_to_owned())??);
    assert_eq!(copy.metadata()?.len(), 4);
    Ok(())
}
