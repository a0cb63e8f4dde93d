//! `FileBody`.

use crate::harness::Case;
use crate::on_tokio;
use crate::support::*;
use hyper::body::Body;
use lapio::compat::fs::{self, File, FileBody};
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::Pin;
use tokio::io::AsyncReadExt;

pub fn cases() -> Vec<Case> {
    vec![
        Case::plain(body_is_the_part_of_the_range_that_the_file_has),
        Case::plain(body_fails_if_its_file_shrinks_and_ignores_growth),
    ]
}

async fn collect(mut body: FileBody) -> io::Result<Vec<u8>> {
    let (promised, mut all) = (body.size_hint().exact(), Vec::new());
    while let Some(frame) = poll_fn(|cx| Pin::new(&mut body).poll_frame(cx)).await {
        all.extend_from_slice(&frame?.into_data().unwrap());
    }
    assert!(body.is_end_stream());
    assert_eq!(promised, Some(all.len() as u64));
    Ok(all)
}

fn body_is_the_part_of_the_range_that_the_file_has() -> io::Result<()> {
    on_tokio(async {
        let (folder, content, len) = (Folder::new(), pattern(1, LARGE), LARGE as u64);
        fs::write(folder.path("file"), &content).await?;
        let cases =
            [(0, len, 0..LARGE), (5, 300_000, 5..300_000), (len - 1, u64::MAX, LARGE - 1..LARGE)];
        for (start, end, expected) in
            cases.into_iter().chain([(9, 3, 0..0), (len + 1, len + 5, 0..0)])
        {
            let mut file = File::open(folder.path("file")).await?;
            file.read_u8().await?;
            assert_bytes(
                &collect(FileBody::new(file, start..end).await?).await?,
                &content[expected],
            );
        }
        if cfg!(unix) {
            let refusal = FileBody::new(File::open(folder.path("")).await?, ..).await;
            assert_eq!(error_kind(refusal), ErrorKind::InvalidInput);
        }
        Ok(())
    })
}

fn body_fails_if_its_file_shrinks_and_ignores_growth() -> io::Result<()> {
    on_tokio(async {
        let folder = Folder::new();
        let path = folder.path("file");
        fs::write(&path, "four").await?;
        let body = FileBody::new(File::open(&path).await?, ..).await?;
        fs::write(&path, "four and more").await?;
        assert_eq!(collect(body).await?, b"four");
        let body = FileBody::new(File::open(&path).await?, ..).await?;
        fs::write(&path, "less").await?;
        assert_eq!(error_kind(collect(body).await), ErrorKind::UnexpectedEof);
        Ok(())
    })
}
