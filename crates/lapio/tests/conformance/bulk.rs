//! A stream in bulk is read in large pieces, at the call, and still keeps the promises.

use std::io::{self, ErrorKind};

use lapio::runtime::turn;
use lapio::time::sleep;
use lapio_driver::buf::blocks_in_use;

use crate::harness::Case;
use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![
        Case::task(long_and_short_messages_keep_their_bounds),
        Case::task(stream_holds_no_buffer_once_its_flood_is_over),
        Case::task(bytes_that_are_new_to_the_inbox_come_with_a_new_turn),
        Case::task(reset_within_a_flood_is_not_a_clean_end),
        Case::task(recv_at_most_leaves_the_rest_in_the_kernel).real_os(),
        Case::task(woken_recv_at_most_reads_only_once_it_is_polled).real_os(),
    ]
}

async fn long_and_short_messages_keep_their_bounds() -> io::Result<()> {
    let (near, far) = pair().await?;
    let lens = [5 << 20, 3, 40_000, 32 << 10, 1 << 20, 0, 20_000, 300_001, 1];
    for (seed, len) in (0..).zip(lens) {
        drop(near.send_vectored([format!("{len}\r\n").into_bytes(), pattern(seed, len)]));
    }
    drop(near);
    for (seed, len) in (0..).zip(lens) {
        let head = far.recv_until("\r\n", 20).await?;
        assert_bytes(&far.recv_exact(len).await?, &pattern(seed, len));
        assert_eq!(head, format!("{len}\r\n"));
    }
    assert_bytes(&far.recv().await?, b"");
    Ok(())
}

async fn stream_holds_no_buffer_once_its_flood_is_over() -> io::Result<()> {
    let (near, far) = pair().await?;
    let (before, mut left) = (blocks_in_use(), LARGE);
    drop(near.send(pattern(1, LARGE)));
    while left > 0 {
        left -= far.recv().await?.len();
    }
    let mut waiting = far.recv();
    assert!(stays_pending(&mut waiting).await);
    assert_eq!(blocks_in_use(), before);
    near.send("more").await?;
    drop(waiting);
    assert_bytes(&far.recv_exact(4).await?, b"more");
    Ok(())
}

async fn bytes_that_are_new_to_the_inbox_come_with_a_new_turn() -> io::Result<()> {
    let (near, far) = pair().await?;
    for _ in 0..4 {
        near.send(pattern(1, 32 << 10)).await?;
        sleep(MILLISECOND).await;
        far.recv_exact(32 << 10).await?;
        let checked = turn();
        near.send("request").await?;
        far.recv_exact(7).await?;
        assert!(turn() > checked);
    }
    Ok(())
}

async fn reset_within_a_flood_is_not_a_clean_end() -> io::Result<()> {
    let (near, far) = pair().await?;
    let (content, mut received) = (pattern(1, 16 * LARGE), 0);
    drop(near.send(content.clone()));
    while let Ok(bytes) = far.recv().await {
        assert!(!bytes.is_empty());
        assert_bytes(&bytes, &content[received..][..bytes.len()]);
        received += bytes.len();
        if received > LARGE / 2 {
            near.abort();
        }
    }
    assert_eq!(error_kind(far.recv().await), ErrorKind::ConnectionReset);
    Ok(())
}

async fn recv_at_most_leaves_the_rest_in_the_kernel() -> io::Result<()> {
    let (stream, mut peer) = std_pair().await?;
    let content = pattern(1, 10_000);
    io::Write::write_all(&mut peer, &content)?;
    assert_eq!(error_kind(stream.recv_at_most(0).await), ErrorKind::InvalidInput);
    for piece in content[..3000].chunks(1000) {
        assert_bytes(&stream.recv_at_most(1000).await?, piece);
    }
    let (mut stream, read_ahead) = stream.into_std().await?;
    assert_bytes(&read_ahead, b"");
    expect(&mut stream, &content[3000..])
}

/// Or a thousand streams whose tasks wait for a later turn would each hold a block.
async fn woken_recv_at_most_reads_only_once_it_is_polled() -> io::Result<()> {
    let (stream, mut peer) = std_pair().await?;
    for is_polled_again in [true, false] {
        let mut receive = stream.recv_at_most(1000);
        assert!(poll_once(&mut receive).await.is_pending());
        io::Write::write_all(&mut peer, b"message")?;
        sleep(MOMENT).await;
        if is_polled_again {
            assert_bytes(&receive.await?, b"message");
        }
    }
    let (mut stream, read_ahead) = stream.into_std().await?;
    assert_bytes(&read_ahead, b"");
    expect(&mut stream, b"message")
}
