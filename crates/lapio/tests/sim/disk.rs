//! What a crash does to a disk, and how a disk fails.

use crate::support::{HOUR, SECOND, on, outcomes};
use lapio::fs::{self, File, OpenOptions};
use lapio::sim::{self, Faults, Host, Simulator};
use lapio::time::sleep;
use std::collections::BTreeSet;
use std::io::{self, ErrorKind};

/// A file whose name and content are durable.
async fn durable(path: &str, content: impl Into<lapio::Buf>) -> io::Result<File> {
    let file = File::create(path).await?;
    file.write_at(0, content).await?;
    file.sync_all().await?;
    fs::sync_dir("/").await.map(|()| file)
}

async fn text_of(path: &str) -> io::Result<String> {
    match File::open(path).await {
        Ok(file) => Ok(file.read_at(0, 1 << 20).await?.escape_ascii().to_string()),
        Err(error) => Ok(format!("{:?}", error.kind())),
    }
}

/// Everything that `/file` may hold after `program` and a crash.
fn after_crash(
    program: impl AsyncFn() -> io::Result<()> + Copy + Send + Sync + 'static,
) -> Vec<String> {
    let all = outcomes(Simulator::new(), async || {
        let host = Host::new("db");
        on(host, async move || program().await).await;
        host.crash();
        on(host, async || text_of("/file").await).await
    });
    all.into_iter().collect()
}

#[test]
fn synced_data_survives() {
    assert_eq!(after_crash(async || durable("/file", "old").await.map(drop)), ["old"]);
}

#[test]
fn replaced_file_survives_and_a_written_one_may_not() {
    assert_eq!(after_crash(async || fs::replace("/file", "new").await), ["new"]);
    let found = after_crash(async || {
        durable("/file", "old").await?;
        fs::write("/file", "new").await
    });
    assert!(found.contains(&String::new()), "{found:?}");
}

#[test]
fn crash_during_a_replace_leaves_the_old_content_or_the_new() {
    let found = outcomes(Simulator::new(), async || {
        let host = Host::new("db");
        on(host, async || durable("/file", "old").await.map(drop)).await;
        on(host, async || {
            drop(fs::replace("/file", "newer"));
            Ok(())
        })
        .await;
        host.crash();
        on(host, async || text_of("/file").await).await
    });
    assert_eq!(Vec::from_iter(found), ["newer", "old"]);
}

#[test]
fn unsynced_write_is_kept_or_lost_even_if_the_file_was_closed() {
    let found = after_crash(async || {
        let file = durable("/file", "old").await?;
        file.write_at(0, "newer").await?;
        file.close().await
    });
    assert_eq!(found, ["newer", "old", r"old\x00\x00"]);
}

#[test]
fn dsync_write_needs_no_sync() {
    let found = after_crash(async || {
        durable("/file", "old").await?;
        OpenOptions::new().write(true).dsync(true).open("/file").await?.write_at(0, "new").await
    });
    assert_eq!(found, ["new"]);
}

#[test]
fn unsynced_write_tears_between_sectors() {
    let found = after_crash(async || {
        durable("/file", "a".repeat(1024)).await?.write_at(0, "b".repeat(1024)).await
    });
    let halves = [("a", "a"), ("a", "b"), ("b", "a"), ("b", "b")];
    assert_eq!(found, halves.map(|(first, second)| first.repeat(512) + &second.repeat(512)));
}

#[test]
fn sync_does_not_cover_a_later_write() {
    let found = after_crash(async || {
        let file = durable("/file", "old").await?;
        let (sync, write) = (file.sync_data(), file.write_at(0, "new"));
        write.await?;
        sync.await
    });
    assert_eq!(found, ["new", "old"]);
}

#[test]
fn name_needs_its_folder_synced() {
    let found = after_crash(async || {
        let file = File::create("/file").await?;
        file.write_at(0, "new").await?;
        file.sync_all().await
    });
    assert_eq!(found, ["NotFound", "new"]);
}

#[test]
fn rename_is_atomic_but_does_not_sync_the_data() {
    async fn replace(syncs: bool) -> io::Result<()> {
        durable("/file", "old").await?;
        let draft = File::create("/draft").await?;
        let write = draft.write_at(0, "new");
        if syncs {
            draft.sync_all().await?
        } else {
            write.await?
        }
        fs::rename("/draft", "/file").await
    }
    assert_eq!(after_crash(async || replace(true).await), ["new", "old"]);
    assert!(after_crash(async || replace(false).await).contains(&String::new()));
}

#[test]
fn what_a_failed_sync_did_not_save_no_later_sync_saves() {
    let found = after_crash(async || {
        let file = durable("/file", "old").await?;
        file.write_at(0, "new").await?;
        sim::set_faults(Faults::NONE.io_errors(1.0));
        file.sync_all().await.unwrap_err();
        sim::set_faults(Faults::NONE);
        assert_eq!(text_of("/file").await?, "new");
        File::open("/file").await?.sync_all().await
    });
    assert_eq!(found, ["new", "old"]);
}

#[test]
fn crash_runs_no_callback_and_no_destructor_reaches_the_disk() {
    struct SaveOnDrop(File);
    impl Drop for SaveOnDrop {
        fn drop(&mut self) {
            drop(self.0.write_at(0, "new"));
            self.0.sync_all().on_complete(|_| panic!("a callback ran on a dead host"));
        }
    }
    let found = outcomes(Simulator::new(), async || {
        let host = Host::new("db");
        let process = host.spawn(async || {
            let _file = SaveOnDrop(durable("/file", "old").await.unwrap());
            sleep(HOUR).await;
        });
        sleep(SECOND).await;
        host.crash();
        assert_eq!(process.await, None);
        sleep(SECOND).await;
        on(host, async || text_of("/file").await).await
    });
    assert_eq!(found, BTreeSet::from(["old".to_owned()]));
}

#[test]
fn each_host_has_its_own_disk() {
    Simulator::new().check(0..1, async || {
        durable("/file", "main's").await.unwrap();
        assert_eq!(on(Host::new("db"), async || text_of("/file").await).await, "NotFound");
    });
}

#[test]
fn full_disk_has_room_again_once_a_file_is_removed_and_closed() {
    Simulator::new().check(0..10, async || {
        Host::current().set_disk_size(8192);
        let error = async || durable("/second", "x").await.err().map(|error| error.kind());
        let first = durable("/first", vec![0; 8192]).await.unwrap();
        assert_eq!(error().await, Some(ErrorKind::StorageFull));
        fs::remove_file("/first").await.unwrap();
        assert_eq!(error().await, Some(ErrorKind::StorageFull));
        first.close().await.unwrap();
        assert_eq!(error().await, None);
        sim::set_faults(Faults::NONE.full_disk(1.0));
        assert_eq!(error().await, Some(ErrorKind::StorageFull));
    });
}

/// Does things to names under `root`, many of them wrong, and says what came of each.
#[cfg(target_os = "linux")]
async fn shuffle_names(root: &std::path::Path) -> Vec<String> {
    const NAMES: [&str; 7] = ["a", "b", "a/a", "a/b", "b/a", "a/a/b", "a/../b"];
    let (mut state, mut results) = (1u64, Vec::new());
    let mut pick = |limit: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) as usize % limit
    };
    for _ in 0..2000 {
        let (action, name, other) = (pick(8), NAMES[pick(NAMES.len())], NAMES[pick(NAMES.len())]);
        let path = root.join(name);
        let result = match action {
            0 => File::create(path).await.map(|_| 0),
            1 => fs::create_dir(path).await.map(|()| 0),
            2 => fs::create_dir_all(path).await.map(|()| 0),
            3 => fs::remove_file(path).await.map(|()| 0),
            4 => fs::remove_dir(path).await.map(|()| 0),
            5 => fs::remove_dir_all(path).await.map(|()| 0),
            6 => fs::rename(path, root.join(other)).await.map(|()| 0),
            _ => fs::read_dir(path).await.map(|entries| entries.len()),
        };
        // Where two things are wrong with a rename, POSIX lets either be reported.
        let result = result.map_err(|error| (action != 6).then_some(error.kind()));
        results.push(format!("{action} {name} {other}: {result:?}"));
    }
    results
}

#[test]
#[cfg(target_os = "linux")]
fn names_behave_as_on_a_real_disk() {
    let folder = tempfile::tempdir().unwrap();
    let real = lapio::run(shuffle_names(folder.path()));
    let simulated = Simulator::new().run(0, async || shuffle_names("/".as_ref()).await).unwrap();
    simulated.iter().zip(&real).for_each(|(simulated, real)| assert_eq!(simulated, real));
}
