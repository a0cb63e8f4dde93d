//! What becomes of a download when its file changes on the way.

use std::fs::{self, File};
use std::io::{Seek, SeekFrom, Write};

use crate::support::*;

/// Starts a download on each protocol, makes `change`, and returns what each then gets.
fn download_across(site: Site, change: impl Fn(&Site)) -> [Option<Reply>; 2] {
    let server = site.serve(&[]);
    let mut connection = server.connect();
    let head = connection.ask("/huge").head();
    // The first bytes of the body, after which a new version would make a mix.
    std::io::BufRead::fill_buf(&mut connection.0).unwrap();
    block_on(async {
        let sender = server.http2().connect_http2().await;
        let response = start_http2(&sender, "GET", "/huge", &[]).await.unwrap();
        change(&site);
        [finish_http2(response).await.ok(), connection.body(head).ok()]
    })
}

/// A file that was written long ago is checked in another way than a new one.
fn old_site() -> Site {
    let site = huge_site();
    site.set_modified("huge", 1);
    site
}

fn open(site: &Site) -> File {
    File::options().write(true).open(site.path("huge")).unwrap()
}

fn write_at(site: &Site, offset: usize, bytes: &[u8]) {
    let mut file = open(site);
    file.seek(SeekFrom::Start(offset as u64)).and_then(|_| file.write_all(bytes)).unwrap();
}

#[test]
fn a_download_fails_if_its_file_is_changed_in_place() {
    let overwrite = |site: &Site| write_at(site, HUGE - 100_000, b"new");
    let shrink = |site: &Site| open(site).set_len(HUGE as u64 / 2).unwrap();
    let disguise = |site: &Site| {
        let modified = open(site).metadata().unwrap().modified().unwrap();
        write_at(site, 0, b"new");
        open(site).set_modified(modified).unwrap();
    };
    let edit_and_append = |site: &Site| [0, HUGE].iter().for_each(|&at| write_at(site, at, b"new"));
    for change in [&overwrite as &dyn Fn(&Site), &shrink, &disguise, &edit_and_append] {
        for site in [old_site(), huge_site()] {
            assert!(download_across(site, change).iter().all(Option::is_none));
        }
    }
}

#[test]
fn a_download_finishes_if_its_file_is_replaced_or_linked() {
    let replace = |site: &Site| {
        site.write("new", "new");
        fs::rename(site.path("new"), site.path("huge")).unwrap();
    };
    let link = |site: &Site| fs::hard_link(site.path("huge"), site.path("backup")).unwrap();
    for change in [&replace as &dyn Fn(&Site), &link] {
        for reply in
            [old_site(), huge_site()].into_iter().flat_map(|it| download_across(it, change))
        {
            reply.unwrap().assert(200, pattern(HUGE));
        }
    }
}

#[test]
fn a_download_of_a_growing_file_ends_where_the_file_did() {
    for reply in download_across(huge_site(), |site| write_at(site, HUGE, b"one more line\n")) {
        reply.unwrap().assert(200, pattern(HUGE));
    }
}
