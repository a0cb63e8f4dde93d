//! Direct reads, whose buffers io_uring registers as they come back again and again.

use std::io;

use lapio::fs::{File, OpenOptions};
use lapio::runtime::Backend;
use lapio::{Buf, BufMut};

use super::strace;
use crate::harness::{Case, Need};
use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![
        Case::task(reads_are_right_as_buffers_come_and_go).real_os(),
        Case::plain(buffer_that_comes_back_is_registered_once)
            .only(Backend::IoUring)
            .needs(Need::Strace),
        Case::plain(reads_go_on_when_no_more_memory_may_be_locked)
            .only(Backend::IoUring)
            .needs(Need::Strace),
    ]
}

const BLOCK: usize = 4096;
const BLOCKS: usize = 64;

/// A file in the build's folder, since the temporary one may have no direct I/O.
async fn direct_file() -> io::Result<(File, Buf)> {
    let content = Buf::from(pattern(1, BLOCKS * BLOCK));
    let file = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR"))?;
    std::fs::write(&file, &content)?;
    Ok((OpenOptions::new().read(true).direct(true).open(&file).await?, content))
}

/// Reads into each of `buffers` in one batch, `rounds` times, and checks every byte.
async fn read_rounds(mut buffers: Vec<BufMut>, rounds: usize) -> io::Result<Vec<BufMut>> {
    let ((file, content), mut random) = (direct_file().await?, Random(1));
    for _ in 0..rounds {
        let read = |mut buffer: BufMut| {
            let at = random.below(BLOCKS as u64) as usize * BLOCK;
            buffer.clear();
            (at, file.read_into_at(at as u64, buffer))
        };
        for (at, read) in lapio::batch(|| buffers.drain(..).map(read).collect::<Vec<_>>()) {
            let buffer = read.await?;
            assert_bytes(&buffer, &content[at..at + BLOCK]);
            buffers.push(buffer);
        }
    }
    Ok(buffers)
}

/// The pool keeps no block with this alignment, so the next may have its address, and other pages.
fn unpooled(count: usize) -> Vec<BufMut> {
    (0..count).map(|_| BufMut::aligned(BLOCK, 2 * BLOCK)).collect()
}

async fn reads_are_right_as_buffers_come_and_go() -> io::Result<()> {
    for count in [8, 8, 200, 8] {
        read_rounds(unpooled(count), 6).await?;
    }
    // The last of these takes the first one's slot while that one's read waits to be submitted.
    let mut buffers = read_rounds(unpooled(129), 1).await?;
    let (rival, holder) =
        (buffers.split_off(128), read_rounds(buffers.drain(..1).collect(), 5).await?);
    let both = holder.into_iter().chain(read_rounds(rival, 3).await?).collect();
    read_rounds(both, 2).await.map(drop)
}

fn registrations(options: &[&str]) -> io::Result<Vec<String>> {
    let trace = strace::trace(options, || lapio::run(read_rounds(unpooled(3), 20)).map(drop))?;
    Ok(trace.all().iter().filter(|call| call.contains("REGISTER_BUFFERS")).cloned().collect())
}

fn buffer_that_comes_back_is_registered_once() -> io::Result<()> {
    let calls = registrations(&[])?;
    assert_eq!(
        calls.iter().filter(|call| call.contains("BUFFERS_UPDATE")).count(),
        3,
        "{calls:#?}"
    );
    Ok(())
}

/// Starting the ring takes three such calls, the table one, and the first buffer one.
fn reads_go_on_when_no_more_memory_may_be_locked() -> io::Result<()> {
    let calls = registrations(&["--inject=io_uring_register:error=ENOMEM:when=6"])?;
    let [.., refused, given_back] = &calls[..] else { panic!("{calls:#?}") };
    assert!(refused.contains("INJECTED") && given_back.contains("UNREGISTER"), "{calls:#?}");
    Ok(())
}
