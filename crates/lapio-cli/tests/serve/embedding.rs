//! The same server inside a program of one's own.

use std::time::Duration;

use lapio::server::Server;
use lapio_http::{Config, FileServer};

use crate::support::*;

#[test]
fn a_program_serves_on_its_own_loop_and_stops() {
    let site = huge_site();
    lapio::run(async {
        let files = FileServer::open(Config::new(site.path(""))).await.unwrap();
        let server = Server::new().listen("127.0.0.1:0").unwrap();
        let (address, handle) = (server.local_addrs()[0], files.clone());
        let visitor = std::thread::spawn(move || {
            let visit = std::panic::catch_unwind(|| {
                Client::new(address, Protocol::Http2).get("/a").assert(200, "a");
                let mut stalled = Raw::new(connect(address));
                (stalled.ask("/huge").head(), stalled)
            });
            handle.stop(Duration::from_millis(50));
            visit.unwrap()
        });
        files.serve(server).await.unwrap();
        let (head, mut stalled) = lapio::spawn_blocking(|| visitor.join().unwrap()).await.unwrap();
        assert!(lapio::spawn_blocking(move || stalled.body(head).is_err()).await.unwrap());
    });
}

#[test]
fn a_server_that_is_dropped_leaves_no_task() {
    let site = huge_site();
    lapio::run(async {
        let files = FileServer::open(Config::new(site.path(""))).await.unwrap();
        let server = Server::new().listen("127.0.0.1:0").unwrap();
        let (address, before) = (server.local_addrs()[0], lapio::runtime::metrics());
        let serving = lapio::spawn(async move { files.serve(server).await });
        // A download under way, of a file that the cache keeps open.
        let stalled = lapio::spawn_blocking(move || {
            let mut stalled = Raw::new(connect(address));
            (stalled.ask("/huge").head(), stalled)
        });
        let stalled = stalled.await.unwrap();
        serving.abort();
        assert!(serving.await.unwrap_err().is_cancelled());
        drop(stalled);
        // Far sooner than the cache's own timer would end its task.
        for _ in 0..100 {
            lapio::task::yield_now().await;
        }
        assert_eq!(lapio::runtime::metrics().tasks, before.tasks);
    });
}
