//! Promise 3: call order is wire order.

use std::io::{self, ErrorKind};

use lapio::net::{TcpListener, TcpStream};
use lapio::{Buf, BufMut};

use crate::harness::Case;
use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![
        Case::task(sends_go_out_in_call_order_however_they_are_awaited),
        Case::task(sends_from_many_tasks_are_never_interleaved),
        Case::task(send_file_takes_its_place_in_the_queue),
        Case::task(send_file_past_the_end_of_the_file_fails),
        Case::task(shutdown_write_takes_its_place_in_the_queue),
        Case::task(send_completes_only_when_the_kernel_has_all_of_it),
        Case::task(completed_send_needs_no_further_turn).real_os(),
        Case::task(receives_are_served_in_call_order),
        Case::task(later_receive_waits_behind_an_earlier_one),
        Case::task(unread_bytes_come_first),
        Case::task(delimiter_is_found_across_arrivals),
        Case::task(accepts_are_served_in_call_order),
        Case::task(file_operations_are_positional),
        Case::task(read_is_short_only_at_the_end_of_the_file),
        Case::task(read_into_fills_the_callers_buffer),
        Case::task(overlapping_writes_race),
        Case::task(sync_and_close_wait_for_earlier_writes),
        Case::task(each_of_many_syncs_waits_for_the_appends_before_it),
        Case::task(later_write_does_not_wait_for_a_sync).real_os(),
    ]
}

async fn sends_go_out_in_call_order_however_they_are_awaited() -> io::Result<()> {
    let (near, far) = narrow_pair().await?;
    let messages = [1, LARGE, 0, 7, 300_000, 1].map(|len| pattern(len as u64, len));
    let sends = messages.clone().map(|message| near.send(message));
    let received = far.recv_exact(messages.concat().len());
    for send in sends.into_iter().rev() {
        send.await?;
    }
    assert_bytes(&received.await?, &messages.concat());
    Ok(())
}

async fn sends_from_many_tasks_are_never_interleaved() -> io::Result<()> {
    const LEN: usize = 150_000;
    let (near, far) = narrow_pair().await?;
    let calls = Log::new();
    for task in 0..8 {
        let (stream, calls) = (near.clone(), calls.clone());
        lapio::spawn(async move {
            for seed in task * 3..task * 3 + 3 {
                calls.push(seed);
                stream.send(pattern(seed, LEN)).await.unwrap();
            }
        });
    }
    drop(near);
    let received = recv_to_end(&far).await?;
    assert_eq!(calls.events().len(), 24);
    assert_bytes(
        &received,
        &calls.events().into_iter().map(|seed| pattern(seed, LEN)).collect::<Vec<_>>().concat(),
    );
    Ok(())
}

async fn send_file_takes_its_place_in_the_queue() -> io::Result<()> {
    let (near, far) = narrow_pair().await?;
    let (folder, head, content) = (Folder::new(), pattern(1, LARGE), pattern(2, LARGE));
    let file = folder.file("data", &content).await?;
    drop(near.send(head.clone()));
    drop(near.send_file(&file, 5, LARGE as u64 - 5));
    drop(near.send("between"));
    drop(near.send_file(&file, 9, 0));
    lapio::batch(|| drop((near.send("corked"), near.send_file(&file, 0, 5))));
    drop(near.send("tail"));
    drop((file, near));
    let expected = [&head, &content[5..], b"between", b"corked", &content[..5], b"tail"].concat();
    assert_bytes(&recv_to_end(&far).await?, &expected);
    Ok(())
}

/// A send goes out whole or fails: what follows it must never be taken for the rest of the file.
async fn send_file_past_the_end_of_the_file_fails() -> io::Result<()> {
    let (near, _far) = pair().await?;
    let folder = Folder::new();
    let file = folder.file("data", b"short").await?;
    let (send, next) = (near.send_file(&file, 0, 100), near.send("next"));
    assert_eq!(error_kind(send.await), ErrorKind::UnexpectedEof);
    assert!(next.await.is_err());
    Ok(())
}

async fn shutdown_write_takes_its_place_in_the_queue() -> io::Result<()> {
    let (near, far) = narrow_pair().await?;
    let (before, mut shutdown, after) =
        (near.send(pattern(1, LARGE)), near.shutdown_write(), near.send("too late"));
    assert!(stays_pending(&mut shutdown).await);
    assert_bytes(&recv_to_end(&far).await?, &pattern(1, LARGE));
    before.await?;
    shutdown.await?;
    assert_eq!(error_kind(after.await), ErrorKind::BrokenPipe);

    far.send("the other way is open").await?;
    assert_bytes(&near.recv_exact(21).await?, b"the other way is open");
    Ok(())
}

async fn send_completes_only_when_the_kernel_has_all_of_it() -> io::Result<()> {
    let (near, far) = narrow_pair().await?;
    near.send("accepted, though nobody reads").await?;
    assert_eq!(near.queued_bytes(), 0);

    let mut send = near.send(pattern(1, LARGE));
    assert!(stays_pending(&mut send).await);
    assert!(near.queued_bytes() > 0);
    let _reading = far.recv_exact(29 + LARGE);
    send.await?;
    assert_eq!(near.queued_bytes(), 0);
    Ok(())
}

async fn completed_send_needs_no_further_turn() -> io::Result<()> {
    let (stream, peer) = std_pair().await?;
    let reader = std::thread::spawn(move || read_to_end(io::Read::take(peer, LARGE as u64)));
    stream.send(pattern(1, LARGE)).await?;
    assert_bytes(&reader.join().unwrap()?, &pattern(1, LARGE));
    Ok(())
}

async fn receives_are_served_in_call_order() -> io::Result<()> {
    let (near, far) = pair().await?;
    let (exact, line, rest) = (far.recv_exact(3), far.recv_until("\n", 100), far.recv_exact(4));
    let (into, end) = (far.recv_into(BufMut::with_capacity(16)), far.recv());
    drop((near.send("onetwo\nfour!"), near.shutdown_write()));
    assert_bytes(&end.await?, b"");
    assert_bytes(&into.await?, b"!");
    assert_bytes(&rest.await?, b"four");
    assert_bytes(&line.await?, b"two\n");
    assert_bytes(&exact.await?, b"one");
    Ok(())
}

async fn later_receive_waits_behind_an_earlier_one() -> io::Result<()> {
    let (near, far) = pair().await?;
    let (long, mut short) = (far.recv_exact(6), far.recv_exact(1));
    near.send("abc").await?;
    assert!(stays_pending(&mut short).await);
    near.send("defg").await?;
    assert_bytes(&short.await?, b"g");
    assert_bytes(&long.await?, b"abcdef");
    Ok(())
}

async fn unread_bytes_come_first() -> io::Result<()> {
    let (near, far) = pair().await?;
    drop((near.send("one two three"), near.close()));
    let (one, two) = (far.recv_exact(4).await?, far.recv_exact(4).await?);
    far.unread(two);
    far.unread(Buf::new());
    far.unread(one);
    assert_bytes(&recv_to_end(&far).await?, b"one two three");
    far.unread(Buf::from("after the end"));
    assert_bytes(&recv_to_end(&far).await?, b"after the end");
    Ok(())
}

async fn delimiter_is_found_across_arrivals() -> io::Result<()> {
    let (near, far) = pair().await?;
    let mut head = far.recv_until("\r\n\r\n", 11);
    for piece in ["head\r", "\n\r", "\r\n", "\r"] {
        near.send(piece).await?;
        assert!(stays_pending(&mut head).await);
    }
    near.send("\nbody").await?;
    assert_bytes(&head.await?, b"head\r\n\r\r\n\r\n");
    assert_bytes(&far.recv_exact(4).await?, b"body");
    Ok(())
}

async fn accepts_are_served_in_call_order() -> io::Result<()> {
    let listener = TcpListener::bind(LOOPBACK)?;
    let accepts: Vec<_> = (0..8).map(|_| listener.accept()).collect();
    let mut clients = Vec::new();
    for _ in &accepts {
        clients.push(TcpStream::connect(listener.local_addr()?).await?);
    }
    for (accept, client) in accepts.into_iter().zip(clients).rev() {
        let (stream, from) = accept.await?;
        assert_eq!((from, stream.peer_addr()?), (client.local_addr()?, client.local_addr()?));
    }
    Ok(())
}

async fn file_operations_are_positional() -> io::Result<()> {
    const BLOCK: usize = 5000;
    let (folder, content) = (Folder::new(), pattern(1, 64 * BLOCK));
    let file = folder.file("data", b"").await?;
    let offsets = (0..64).map(|index| index * 37 % 64 * BLOCK);
    let writes: Vec<_> = offsets
        .clone()
        .map(|at| file.write_at(at as u64, content[at..][..BLOCK].to_vec()))
        .collect();
    for write in writes {
        write.await?;
    }
    let reads: Vec<_> = offsets.rev().map(|at| (at, file.read_at(at as u64, BLOCK))).collect();
    for (at, read) in reads {
        assert_bytes(&read.await?, &content[at..][..BLOCK]);
    }
    Ok(())
}

async fn read_is_short_only_at_the_end_of_the_file() -> io::Result<()> {
    let (folder, content) = (Folder::new(), pattern(1, LARGE));
    let file = folder.file("data", &content).await?;
    for (offset, len) in
        [(0, 0), (1, 10), (3, LARGE - 4), (0, LARGE), (LARGE - 7, 100), (9, 2 * LARGE), (LARGE, 1)]
    {
        assert_bytes(
            &file.read_at(offset as u64, len).await?,
            &content[offset..LARGE.min(offset + len)],
        );
    }
    assert_bytes(&file.read_at(1 << 40, 10).await?, b"");
    // To the kernel, an offset of -1 means "at the cursor".
    assert!(file.read_at(u64::MAX, 10).await.map_or(true, |bytes| bytes.is_empty()));
    assert!(file.write_at(u64::MAX, "nowhere").await.is_err());
    Ok(())
}

async fn read_into_fills_the_callers_buffer() -> io::Result<()> {
    let (folder, content) = (Folder::new(), pattern(1, 100_000));
    let file = folder.file("data", &content).await?;
    let mut buffer = BufMut::aligned(8192, 4096);
    buffer.extend_from_slice(b"kept");
    let (start, spare) = (buffer.as_ptr(), buffer.capacity() - 4);
    let buffer = file.read_into_at(10, buffer).await?;
    assert_eq!(buffer.as_ptr(), start);
    assert_bytes(&buffer, &[b"kept", &content[10..][..spare]].concat());
    Ok(())
}

async fn overlapping_writes_race() -> io::Result<()> {
    let folder = Folder::new();
    let file = folder.file("data", b"").await?;
    let (left, right) = (file.write_at(0, "aaaa"), file.write_at(2, "bbbb"));
    left.await.and(right.await)?;
    let content = file.read_at(0, 100).await?;
    assert!(matches!(*content, [b'a', b'a', b'a' | b'b', b'a' | b'b', b'b', b'b']), "{content:?}");
    Ok(())
}

async fn sync_and_close_wait_for_earlier_writes() -> io::Result<()> {
    const BLOCK: usize = LARGE / 64;
    let (folder, content) = (Folder::new(), Buf::from(pattern(1, LARGE)));
    for barrier in ["sync_all", "sync_data", "close"] {
        let file = folder.file(barrier, b"").await?;
        let offsets = (0..LARGE).step_by(BLOCK);
        let writes: Vec<_> =
            offsets.map(|at| file.write_at(at as u64, content.slice(at..at + BLOCK))).collect();
        match barrier {
            "sync_all" => file.sync_all().await?,
            "sync_data" => file.sync_data().await?,
            _ => file.close().await?,
        }
        for mut write in writes {
            // A fresh turn, since a task that keeps finding results ready is made to yield.
            lapio::task::yield_now().await;
            assert!(poll_once(&mut write).await.is_ready(), "{barrier} overtook a write");
        }
        assert_bytes(&folder.read(barrier).await?, &content);
    }
    Ok(())
}

async fn later_write_does_not_wait_for_a_sync() -> io::Result<()> {
    let folder = Folder::new();
    let file = folder.file("data", b"").await?;
    let (before, sync, after) =
        (file.write_at(0, "before "), file.sync_all(), file.write_at(7, "after"));
    // Without a turn, the loop cannot learn that the sync has ended.
    compute_until("both writes are in the file", || {
        std::fs::read(folder.path("data")).unwrap() == b"before after"
    });
    before.await.and(sync.await).and(after.await)
}

async fn each_of_many_syncs_waits_for_the_appends_before_it() -> io::Result<()> {
    let (folder, mut random) = (Folder::new(), Random(1));
    drop(folder.file("log", b"").await?);
    let file = lapio::fs::OpenOptions::new().append(true).open(folder.path("log")).await?;
    let (mut appended, mut tasks) = (Vec::new(), Vec::new());
    for seed in 0..100 {
        let record = pattern(seed, [0, 100, 5000, 200_000][random.below(4) as usize]);
        appended.extend_from_slice(&record);
        let (mut append, sync) = (file.append(record), file.sync_data());
        tasks.push(lapio::spawn(async move {
            sync.await?;
            assert!(poll_once(&mut append).await.is_ready());
            io::Result::Ok(())
        }));
        if random.below(8) == 0 {
            lapio::task::yield_now().await;
        }
    }
    file.close().await?;
    for task in tasks {
        task.await??;
    }
    assert_bytes(&folder.read("log").await?, &appended);
    Ok(())
}
