//! Whole files, scans, modes, times, hard links, locks and lines.

use crate::harness::Case;
use crate::support::*;
use lapio::fs::{self, File, FileTimes, OpenOptions};
use std::collections::BTreeSet;
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::pin::pin;
use std::time::{Duration, SystemTime};

pub fn cases() -> Vec<Case> {
    let simulated = [
        Case::task(whole_files_are_written_read_and_copied),
        Case::task(copy_counts_its_bytes),
        Case::task(text_that_is_not_utf8_is_refused),
        Case::task(file_past_the_limit_is_refused_unread),
        Case::task(copy_onto_itself_leaves_the_file_whole),
        Case::task(replace_leaves_an_open_file_its_old_content_and_no_litter),
        Case::task(scan_gives_each_name_once_though_its_calls_are_dropped),
        Case::plain(scan_of_a_missing_folder_fails_once),
        Case::task(read_only_mode_is_set_at_the_open_and_later),
        Case::task(times_are_set_after_the_writes_called_before),
        Case::task(access_time_is_set_and_outlasts_a_change_of_the_other),
        Case::task(hard_link_is_a_second_name),
        Case::task(locks_exclude_each_other_until_given_up),
        Case::task(dropped_wait_for_a_lock_does_not_take_it),
        Case::task(lines_go_on_after_a_bad_one),
    ];
    let real = [
        Case::plain(dropped_whole_file_changes_still_happen),
        Case::task(file_goes_to_std_with_its_writes_done),
        Case::task(file_from_std_can_do_what_it_was_opened_for),
        Case::task(lock_is_the_one_that_std_takes),
    ];
    simulated.into_iter().map(Case::simulated_too).chain(real).collect()
}

async fn whole_files_are_written_read_and_copied() -> io::Result<()> {
    let folder = Folder::new();
    let (one, other) = (folder.path("one"), folder.path("other"));
    assert_eq!(error_kind(fs::read(&one).await), ErrorKind::NotFound);
    for len in [LARGE, 0, 4096, 256 << 10, 1] {
        fs::write(&one, pattern(1, len)).await?;
        assert_bytes(&fs::read(&one).await?, &pattern(1, len));
        fs::copy(&one, &other).await?;
        assert_bytes(&fs::read(&other).await?, &pattern(1, len));
    }
    assert_eq!(error_kind(fs::copy(folder.path(""), &other).await), ErrorKind::InvalidInput);
    Ok(())
}

async fn copy_counts_its_bytes() -> io::Result<()> {
    let folder = Folder::new();
    let (one, other) = (folder.path("one"), folder.path("other"));
    for len in [LARGE, 0, 4096, 256 << 10, 1] {
        fs::write(&one, pattern(1, len)).await?;
        assert_eq!(fs::copy(&one, &other).await?, len as u64);
    }
    Ok(())
}

async fn text_that_is_not_utf8_is_refused() -> io::Result<()> {
    let folder = Folder::new();
    fs::write(folder.path("good"), "héllo").await?;
    fs::write(folder.path("bad"), b"h\xe9llo").await?;
    assert_eq!(fs::read_to_string(folder.path("good")).await?, "héllo");
    let error = fs::read_to_string(folder.path("bad")).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidData);
    assert!(error.to_string().contains("index 1"), "{error}");
    Ok(())
}

async fn file_past_the_limit_is_refused_unread() -> io::Result<()> {
    let folder = Folder::new();
    folder.file("huge", b"").await?.set_len((1 << 30) + 1).await?;
    assert_eq!(error_kind(fs::read(folder.path("huge")).await), ErrorKind::FileTooLarge);
    Ok(())
}

async fn copy_onto_itself_leaves_the_file_whole() -> io::Result<()> {
    let folder = Folder::new();
    let (one, alias) = (folder.path("one"), folder.path("alias"));
    fs::write(&one, "precious").await?;
    fs::hard_link(&one, &alias).await?;
    assert_eq!(error_kind(fs::copy(&one, &alias).await), ErrorKind::InvalidInput);
    assert_eq!(fs::read(&one).await?, b"precious");
    Ok(())
}

async fn replace_leaves_an_open_file_its_old_content_and_no_litter() -> io::Result<()> {
    let folder = Folder::new();
    let path = folder.path("settings");
    fs::replace(&path, "old").await?;
    let old = fs::metadata(&path).await?.id();
    // Wine cannot rename over a file that is open.
    let reader = if cfg!(windows) { None } else { Some(File::open(&path).await?) };
    fs::replace(&path, "newer").await?;
    assert_eq!(fs::read(&path).await?, b"newer");
    assert_ne!(fs::metadata(&path).await?.id(), old);
    if let Some(reader) = reader {
        assert_eq!(reader.read_at(0, 10).await?, b"old");
    }
    assert_eq!(error_kind(fs::replace(folder.path(""), "x").await), ErrorKind::InvalidInput);
    assert_eq!(error_kind(fs::replace(folder.path("no/x"), "x").await), ErrorKind::NotFound);
    assert_eq!(fs::read_dir(folder.path("")).await?.len(), 1);
    Ok(())
}

async fn scan_gives_each_name_once_though_its_calls_are_dropped() -> io::Result<()> {
    let folder = Folder::new();
    // One more than a batch.
    let mut expected: BTreeSet<_> = (0..1025).map(|n| (n.to_string(), n % 100 == 0)).collect();
    let made = expected.iter().map(|(name, is_dir)| match is_dir {
        true => fs::create_dir(folder.path(name)),
        false => fs::write(folder.path(name), ""),
    });
    for creation in made.collect::<Vec<_>>() {
        creation.await?;
    }
    let mut scan = fs::scan_dir(folder.path(""));
    loop {
        let polled = poll_once(&mut pin!(scan.next_entry())).await;
        let std::task::Poll::Ready(next) = polled else {
            lapio::time::sleep(MILLISECOND).await;
            continue;
        };
        let Some(entry) = next? else { break };
        assert_eq!((entry.is_file(), entry.is_symlink()), (!entry.is_dir(), false));
        assert!(expected.remove(&(entry.name().to_str().unwrap().to_owned(), entry.is_dir())));
    }
    assert_eq!(expected, BTreeSet::new());
    Ok(())
}

fn scan_of_a_missing_folder_fails_once() -> io::Result<()> {
    let folder = Folder::new();
    let results: Vec<_> = fs::scan_dir(folder.path("missing")).map(error_kind).collect();
    assert_eq!(results, [ErrorKind::NotFound]);
    assert_eq!(fs::scan_dir(folder.path("")).count(), 0);
    Ok(())
}

async fn read_only_mode_is_set_at_the_open_and_later() -> io::Result<()> {
    let folder = Folder::new();
    let path = folder.path("file");
    let is_writable = async || fs::metadata(&path).await.unwrap().mode() & 0o200 != 0;
    OpenOptions::new().write(true).create(true).mode(0o400).open(&path).await?.close().await?;
    assert!(!is_writable().await);
    fs::set_permissions(&path, 0o600).await?;
    assert!(is_writable().await);
    File::open(&path).await?.set_permissions(0o400).await?;
    assert!(!is_writable().await);
    fs::set_permissions(&path, 0o600).await
}

fn at(seconds: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::new(seconds, 123_456_700)
}

async fn times_are_set_after_the_writes_called_before() -> io::Result<()> {
    let folder = Folder::new();
    let file = File::create(folder.path("file")).await?;
    (0..20).for_each(|piece| drop(file.write_at(piece << 16, pattern(piece, 1 << 16))));
    file.set_times(FileTimes::new().set_modified(at(1000))).await?;
    file.close().await?;
    assert_eq!(fs::metadata(folder.path("file")).await?.modified(), at(1000));
    fs::set_times(folder.path("file"), FileTimes::new().set_modified(at(3000))).await?;
    assert_eq!(fs::metadata(folder.path("file")).await?.modified(), at(3000));
    Ok(())
}

async fn access_time_is_set_and_outlasts_a_change_of_the_other() -> io::Result<()> {
    let folder = Folder::new();
    let file = folder.file("file", b"content").await?;
    file.set_times(FileTimes::new().set_modified(at(1000)).set_accessed(at(2000))).await?;
    file.close().await?;
    let found = fs::metadata(folder.path("file")).await?;
    assert_eq!((found.modified(), found.accessed()), (at(1000), at(2000)));
    fs::set_times(folder.path("file"), FileTimes::new().set_modified(at(3000))).await?;
    let found = fs::metadata(folder.path("file")).await?;
    assert_eq!((found.modified(), found.accessed()), (at(3000), at(2000)));
    Ok(())
}

async fn hard_link_is_a_second_name() -> io::Result<()> {
    let folder = Folder::new();
    let (one, other) = (folder.path("one"), folder.path("other"));
    fs::write(&one, "shared").await?;
    fs::hard_link(&one, &other).await?;
    assert_eq!(error_kind(fs::hard_link(&one, &other).await), ErrorKind::AlreadyExists);
    let (first, second) = (fs::metadata(&one).await?, fs::symlink_metadata(&other).await?);
    assert_eq!((second.id(), second.links(), second.is_symlink()), (first.id(), 2, false));
    fs::remove_file(&one).await?;
    assert_eq!(fs::read(&other).await?, b"shared");
    Ok(())
}

async fn locks_exclude_each_other_until_given_up() -> io::Result<()> {
    let folder = Folder::new();
    let one = File::create(folder.path("lock")).await?;
    let other = File::open(folder.path("lock")).await?;
    assert!(one.try_lock_shared().await? && other.try_lock_shared().await?);
    assert!(!one.try_lock().await?);
    other.unlock().await?;
    one.lock().await?;
    assert!(!other.try_lock_shared().await?);
    let mut waiting = pin!(other.lock_shared());
    assert!(stays_pending(&mut waiting).await);
    drop(one.write_at(0, pattern(1, LARGE)));
    drop(one.unlock());
    waiting.await?;
    assert_bytes(&other.read_at(0, LARGE).await?, &pattern(1, LARGE));
    other.clone().close().await?;
    assert!(one.try_lock().await?);
    Ok(())
}

async fn dropped_wait_for_a_lock_does_not_take_it() -> io::Result<()> {
    let folder = Folder::new();
    let one = File::create(folder.path("lock")).await?;
    let other = File::open(folder.path("lock")).await?;
    // The try has to wait for this write, so it is still to come when it is dropped.
    drop(one.write_at(0, pattern(1, LARGE)));
    assert!(poll_once(&mut pin!(one.lock())).await.is_pending());
    one.sync_data().await?;
    assert!(other.try_lock().await?);
    Ok(())
}

async fn lines_go_on_after_a_bad_one() -> io::Result<()> {
    let folder = Folder::new();
    let text = [&b"\xef\xbb\xbfone\r\n\n"[..], &vec![b'x'; LARGE], b"\ncaf\xe9\nlast"].concat();
    let (mut lines, mut found) = (folder.file("text", &text).await?.lines(100), Vec::new());
    while let Some(line) = lines.next_line().await.transpose() {
        found.push(line.unwrap_or_else(|error| error.to_string()[..16].to_owned()));
    }
    assert_eq!(found, ["one", "", "line 3 has more ", "line 4 is not UT", "last"]);
    Ok(())
}

fn dropped_whole_file_changes_still_happen() -> io::Result<()> {
    let folder = Folder::new();
    std::fs::write(folder.path("source"), "copied")?;
    drop(fs::write(folder.path("written"), "written"));
    drop(fs::replace(folder.path("replaced"), "replaced"));
    drop(fs::copy(folder.path("source"), folder.path("copied")));
    lapio::drain();
    for name in ["written", "replaced", "copied"] {
        assert_eq!(std::fs::read_to_string(folder.path(name))?, name);
    }
    Ok(())
}

async fn file_goes_to_std_with_its_writes_done() -> io::Result<()> {
    let folder = Folder::new();
    let file = File::create(folder.path("file")).await?;
    let clone = file.clone();
    drop(file.write_at(0, pattern(1, LARGE)));
    let (mut given, mut content) = (file.into_std().await?, Vec::new());
    given.rewind()?;
    given.read_to_end(&mut content)?;
    assert_bytes(&content, &pattern(1, LARGE));
    given.write_all(b"more")?;
    assert!(clone.read_at(0, 1).await.is_err() && clone.into_std().await.is_err());
    assert_eq!(given.metadata()?.len(), LARGE as u64 + 4);
    Ok(())
}

async fn file_from_std_can_do_what_it_was_opened_for() -> io::Result<()> {
    let folder = Folder::new();
    let path = folder.path("file");
    let writing = File::from_std(std::fs::File::create(&path)?).await?;
    writing.write_at(0, "one").await?;
    assert_eq!(error_kind(writing.read_at(0, 1).await), ErrorKind::InvalidInput);
    File::from_std(std::fs::File::options().append(true).open(&path)?).await?.append("two").await?;
    let reading = File::from_std(std::fs::File::open(&path)?).await?;
    assert_eq!(reading.read_at(0, 10).await?, b"onetwo");
    assert_eq!(error_kind(reading.write_at(0, "x").await), ErrorKind::InvalidInput);
    Ok(())
}

async fn lock_is_the_one_that_std_takes() -> io::Result<()> {
    let folder = Folder::new();
    let ours = File::create(folder.path("lock")).await?;
    let theirs = std::fs::File::open(folder.path("lock"))?;
    theirs.lock()?;
    assert!(!ours.try_lock().await?);
    // Not `unlock`, which fails under Wine: it has another code for a range that is not locked.
    drop(theirs);
    assert!(ours.try_lock().await?);
    let refusal = std::fs::File::open(folder.path("lock"))?.try_lock_shared();
    assert!(matches!(refusal, Err(std::fs::TryLockError::WouldBlock)), "{refusal:?}");
    Ok(())
}
