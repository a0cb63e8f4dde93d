//! `FrameReader` loses nothing, whatever is dropped.

use std::io::{self, ErrorKind};
use std::time::Duration;

use lapio::framing::{FrameReader, Prefix};
use lapio::time::timeout;
use lapio_driver::buf::blocks_in_use;

use crate::harness::Case;
use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![
        Case::task(frames_of_any_size_survive_timeouts_and_new_readers),
        Case::task(frame_that_is_too_long_or_cut_short_is_refused_and_kept),
        Case::task(endless_line_is_refused_at_once_and_then_skipped),
        Case::task(reset_within_a_line_does_not_end_the_line),
        Case::task(reader_between_messages_holds_no_buffer),
        Case::task(file_and_pipe_are_read_alike),
    ]
}

fn frame(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_be_bytes(), body].concat()
}

async fn frames_of_any_size_survive_timeouts_and_new_readers() -> io::Result<()> {
    let ((near, far), mut random) = (narrow_pair().await?, Random(1));
    let len = |seed: u64| [0, 1, 100, 40_000, 7, 700_000, 33_000][seed as usize % 7];
    (0..40).for_each(|seed| drop(near.send(frame(&pattern(seed, len(seed))))));
    drop(near);
    let (mut reader, mut seed) = (FrameReader::new(far.clone(), 1 << 20), 0);
    loop {
        match timeout(Duration::from_micros(random.below(100)), reader.frame(Prefix::U32Be)).await {
            Ok(frame) => {
                let Some(frame) = frame? else { break };
                assert_bytes(frame, &pattern(seed, len(seed)));
                seed += 1;
            }
            Err(_) if random.below(2) == 0 => continue,
            Err(_) => {}
        }
        if random.below(3) == 0 {
            reader = FrameReader::new(far.clone(), 1 << 20);
        }
    }
    assert_eq!(seed, 40);
    Ok(())
}

async fn frame_that_is_too_long_or_cut_short_is_refused_and_kept() -> io::Result<()> {
    let (short, long) = (frame(&[7; 100]), frame(&pattern(1, 100_000)));
    for (sent, max_len, kind) in [
        (&short[..], 99, ErrorKind::InvalidData),
        (&short[..2], 100, ErrorKind::UnexpectedEof),
        (&short[..103], 100, ErrorKind::UnexpectedEof),
        (&long[..50_000], 100_000, ErrorKind::UnexpectedEof),
        (&[255; 4], usize::MAX, ErrorKind::UnexpectedEof),
    ] {
        let (near, far) = pair().await?;
        drop((near.send(sent.to_vec()), near));
        let mut reader = FrameReader::new(far.clone(), max_len);
        for _ in 0..2 {
            assert_eq!(error_kind(reader.frame(Prefix::U32Be).await), kind);
        }
        drop(reader);
        assert_bytes(&recv_to_end(&far).await?, sent);
    }
    Ok(())
}

async fn endless_line_is_refused_at_once_and_then_skipped() -> io::Result<()> {
    let (near, far) = pair().await?;
    let mut reader = FrameReader::new(far, 10);
    near.send("12345678901").await?;
    while reader.buffered().len() <= 10 {
        assert!(reader.fill().await?);
    }
    assert_eq!(error_kind(reader.fill().await), ErrorKind::InvalidData);
    let error = reader.line().await.unwrap_err();
    assert_eq!(error.to_string(), "a line is over the reader's limit of 10 bytes");
    drop((near.send(vec![b'x'; LARGE]), near.send("\n1234567890\r\nbody"), near));
    assert_eq!(reader.line().await?, Some(&b"1234567890"[..]));
    assert_eq!(error_kind(reader.exact(11).await), ErrorKind::InvalidData);
    assert_eq!(error_kind(reader.exact(5).await), ErrorKind::UnexpectedEof);
    assert_bytes(reader.exact(4).await?, b"body");
    assert_eq!(reader.line().await?, None);
    Ok(())
}

async fn reset_within_a_line_does_not_end_the_line() -> io::Result<()> {
    let (near, far) = pair().await?;
    let mut reader = FrameReader::new(far, 100);
    near.send("DELETE key12").await?;
    assert!(reader.fill().await?);
    near.abort();
    assert_eq!(error_kind(reader.line().await), ErrorKind::ConnectionReset);
    Ok(())
}

async fn reader_between_messages_holds_no_buffer() -> io::Result<()> {
    let (near, far) = pair().await?;
    let (before, mut reader) = (blocks_in_use(), FrameReader::new(far, 100));
    drop(near.send("a line\n".repeat(50_000)));
    for _ in 0..50_000 {
        assert_eq!(reader.line().await?, Some(&b"a line"[..]));
    }
    assert!(timeout(MOMENT, reader.line()).await.is_err());
    assert_eq!(blocks_in_use(), before);
    Ok(())
}

async fn file_and_pipe_are_read_alike() -> io::Result<()> {
    async fn check(mut reader: FrameReader<impl lapio::framing::Source>) -> io::Result<()> {
        assert_eq!(reader.line().await?, Some(&b"head"[..]));
        assert_bytes(reader.frame(Prefix::U32Be).await?.unwrap(), &pattern(1, 400_000));
        assert_eq!(reader.line().await?, Some(&b"no ending"[..]));
        assert_eq!(reader.frame(Prefix::U32Be).await?, None);
        Ok(())
    }
    let content = [b"head\r\n", &frame(&pattern(1, 400_000))[..], b"no ending"].concat();
    let (folder, (input, output)) = (Folder::new(), lapio::pipe::new()?);
    check(folder.file("data", &content).await?.frames(400_000)).await?;
    drop((output.send(content), output));
    check(FrameReader::new(input, 400_000)).await
}
