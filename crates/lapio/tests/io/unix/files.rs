//! Modes, symbolic links, and files that are not regular.

use crate::harness::Case;
use crate::support::*;
use lapio::fs::{self, File, FileTimes, OpenOptions};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::{Duration, SystemTime};

pub fn cases() -> Vec<Case> {
    vec![
        Case::task(private_file_stays_private).simulated_too(),
        Case::task(copies_to_new_names_keep_the_content_and_the_whole_mode).simulated_too(),
        Case::task(links_are_followed_only_where_that_is_asked).simulated_too(),
        Case::task(link_has_times_of_its_own).simulated_too(),
        Case::task(replace_through_a_link_keeps_the_link).simulated_too(),
        Case::task(removing_a_tree_spares_what_its_links_lead_to).simulated_too(),
        Case::task(reading_does_not_make_metadata_unequal),
        Case::task(whole_read_of_a_fifo_waits_for_its_writer),
    ]
}

async fn mode_of(path: impl AsRef<Path>) -> u32 {
    fs::metadata(path).await.unwrap().mode()
}

async fn private_file_stays_private() -> io::Result<()> {
    let folder = Folder::new();
    let (private, key, copy) = (folder.path("a"), folder.path("a/key"), folder.path("copy"));
    fs::DirBuilder::new().recursive(true).mode(0o700).create(private.join("b")).await?;
    assert_eq!(mode_of(private.join("b")).await, 0o700);
    OpenOptions::new().write(true).create(true).mode(0o600).open(&key).await?;
    fs::write(&copy, "public").await?;
    fs::copy(&key, &copy).await?;
    let modes = [mode_of(&private).await, mode_of(&key).await, mode_of(&copy).await];
    assert_eq!(modes, [0o700, 0o600, 0o600]);
    // As `std` gives it, with the kind of file, and wider than the umask allows.
    fs::set_permissions(&key, 0o100_660).await?;
    fs::replace(&key, "new").await?;
    assert_eq!(mode_of(&key).await, 0o660);
    Ok(())
}

async fn links_are_followed_only_where_that_is_asked() -> io::Result<()> {
    let folder = Folder::new();
    let path = |name| folder.path(name);
    fs::create_dir(path("real")).await?;
    fs::symlink("real", path("dir")).await?;
    fs::symlink("../dir/file", path("real/link")).await?;
    fs::symlink("loop", path("loop")).await?;
    assert_eq!(error_kind(fs::symlink("x", path("dir")).await), ErrorKind::AlreadyExists);
    assert_eq!(error_kind(fs::metadata(path("dir/link")).await), ErrorKind::NotFound);
    fs::write(path("dir/link"), "made through the link").await?;
    assert_eq!(fs::read(path("real/file")).await?, b"made through the link");
    assert_eq!(fs::read_link(path("dir/link")).await?, Path::new("../dir/file"));
    assert_eq!(error_kind(fs::read_link(path("real")).await), ErrorKind::InvalidInput);
    assert!(fs::symlink_metadata(path("dir")).await?.is_symlink());
    assert!(fs::symlink_metadata(path("dir/")).await?.is_dir());
    let real = fs::canonicalize(path("real/file")).await?;
    assert_eq!(fs::canonicalize(path("dir/link")).await?, real);
    assert_eq!(File::open(path("loop")).await.unwrap_err().raw_os_error(), Some(libc::ELOOP));
    let refusal = OpenOptions::new().read(true).follow_symlinks(false).open(path("dir/file"));
    assert_eq!(refusal.await.unwrap_err().raw_os_error(), Some(libc::ELOOP));
    let mut scan = fs::scan_dir(path(""));
    for _ in 0..3 {
        let entry = scan.next_entry().await?.expect("there are three");
        assert_eq!(entry.is_symlink(), entry.name() != "real");
    }
    Ok(())
}

async fn link_has_times_of_its_own() -> io::Result<()> {
    let folder = Folder::new();
    let link = folder.path("link");
    let before_1970 = SystemTime::UNIX_EPOCH - Duration::from_millis(1500);
    let later = SystemTime::UNIX_EPOCH + Duration::from_secs(7);
    fs::symlink("file", &link).await?;
    fs::write(&link, "").await?;
    fs::set_symlink_times(&link, FileTimes::new().set_modified(before_1970)).await?;
    fs::set_times(&link, FileTimes::new().set_modified(later)).await?;
    assert_eq!(fs::symlink_metadata(&link).await?.modified(), before_1970);
    assert_eq!(fs::metadata(&link).await?.modified(), later);
    Ok(())
}

async fn replace_through_a_link_keeps_the_link() -> io::Result<()> {
    let folder = Folder::new();
    fs::write(folder.path("file"), "old").await?;
    fs::symlink("file", folder.path("link")).await?;
    fs::replace(folder.path("link"), "new").await?;
    assert_eq!(fs::read(folder.path("file")).await?, b"new");
    assert!(fs::symlink_metadata(folder.path("link")).await?.is_symlink());
    Ok(())
}

async fn removing_a_tree_spares_what_its_links_lead_to() -> io::Result<()> {
    let folder = Folder::new();
    fs::create_dir_all(folder.path("kept/inner")).await?;
    fs::create_dir(folder.path("tree")).await?;
    fs::symlink("../kept", folder.path("tree/link")).await?;
    fs::remove_dir_all(folder.path("tree")).await?;
    assert!(fs::metadata(folder.path("kept/inner")).await?.is_dir());
    Ok(())
}

async fn reading_does_not_make_metadata_unequal() -> io::Result<()> {
    let folder = Folder::new();
    let path = folder.path("file");
    fs::write(&path, "text").await?;
    // Most mounts note a read only if the last one was before the last write.
    fs::set_times(&path, FileTimes::new().set_accessed(SystemTime::UNIX_EPOCH)).await?;
    let before = fs::metadata(&path).await?;
    fs::read(&path).await?;
    assert_eq!(fs::metadata(&path).await?, before);
    Ok(())
}

async fn whole_read_of_a_fifo_waits_for_its_writer() -> io::Result<()> {
    let folder = Folder::new();
    let fifo = folder.path("fifo");
    assert!(std::process::Command::new("mkfifo").arg(&fifo).status()?.success());
    let mut read = fs::read(&fifo);
    assert!(stays_pending(&mut read).await);
    fs::write(&fifo, pattern(1, LARGE)).await?;
    assert_bytes(&read.await?, &pattern(1, LARGE));
    Ok(())
}

/// Small ones that are in memory take a way of their own.
async fn copies_to_new_names_keep_the_content_and_the_whole_mode() -> io::Result<()> {
    let (folder, mut copies) = (Folder::new(), Vec::new());
    for len in [0, 1, 4096, 32 << 10, (32 << 10) + 1] {
        for mode in [0o400, 0o644, 0o666, 0o777] {
            let [from, to] = ["from", "to"].map(|end| folder.path(&format!("{end}-{len}-{mode}")));
            fs::write(&from, pattern(1, len)).await?;
            fs::set_permissions(&from, mode).await?;
            copies.push((fs::copy(from, &to), to, len, mode));
        }
    }
    for (copy, to, len, mode) in copies {
        assert_eq!((copy.await?, mode_of(&to).await), (len as u64, mode));
        assert_bytes(&fs::read(&to).await?, &pattern(1, len));
    }
    let lost = fs::copy(folder.path("to-1-256"), folder.path("missing/to")).await;
    assert_eq!(error_kind(lost), io::ErrorKind::NotFound);
    Ok(())
}
