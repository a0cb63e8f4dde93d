//! Random 4 KiB reads that bypass the page cache: `direct-reads FILE DEPTH SECONDS`.
//! Each block of the file must begin with its own number.
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Instant;

use lapio::BufMut;
use lapio::fs::OpenOptions;
use tools::{BLOCK, argument, cpu_time, seconds_argument};

fn main() -> io::Result<()> {
    let (path, depth, span): (String, usize, _) = (argument(1), argument(2), seconds_argument(3));
    lapio::run(async {
        let file = OpenOptions::new().read(true).direct(true).open(path).await?;
        let blocks = file.opened_metadata().len() / BLOCK as u64;
        let read_at_random = |buffer| {
            let number = fastrand::u64(..blocks);
            (number, file.read_into_at(number * BLOCK as u64, buffer))
        };
        let (mut done, start, cpu) = (0u64, Instant::now(), cpu_time(0));
        let mut reads: Vec<_> =
            (0..depth).map(|_| read_at_random(BufMut::aligned(BLOCK, BLOCK))).collect();
        let mut replace_finished = |cx: &mut Context| {
            for read in &mut reads {
                while let Poll::Ready(buffer) = Pin::new(&mut read.1).poll(cx) {
                    let mut buffer: BufMut = buffer.unwrap();
                    let is_right =
                        buffer.len() == BLOCK && buffer.starts_with(&read.0.to_le_bytes());
                    assert!(is_right, "wrong bytes");
                    buffer.clear();
                    *read = read_at_random(buffer);
                    done += 1;
                }
            }
            Poll::<()>::Pending
        };
        // As fio does, it submits a turn's reads together.
        let reading = poll_fn(|cx| lapio::batch(|| replace_finished(cx)));
        lapio::time::timeout(span, reading).await.unwrap_err();
        let rate = done as f64 / start.elapsed().as_secs_f64();
        let cpu_us = (cpu_time(0) - cpu).as_secs_f64() * 1e6 / done as f64;
        println!(r#"{{"rate": {rate}, "cpu_us": {cpu_us}}}"#);
        Ok(())
    })
}
