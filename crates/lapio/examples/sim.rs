//! A client and a server under faults, with the trace of everything that happens.
//!
//! ```text
//! cargo run -p lapio --features sim --example sim
//! LAPIO_SEED=5 cargo run -p lapio --features sim --example sim     another history
//! ```
//!
//! The server saves each line that it is sent, and then says so. The client tries until it is told.
//! Neither knows that it is simulated. The scenario cuts the server's power at some point, and
//! checks at the end that every line was saved.

use lapio::fs::{self, File};
use lapio::net::{TcpListener, TcpStream};
use lapio::sim::{self, Faults, Host, Simulator};
use lapio::time::{sleep, timeout};
use std::io;
use std::time::Duration;

const NAMES: [&str; 3] = ["ash", "birch", "cedar"];

async fn server() -> io::Result<()> {
    let listener = TcpListener::bind("0.0.0.0:7000")?;
    loop {
        let (stream, _) = listener.accept().await?;
        lapio::spawn(save(stream));
    }
}

async fn save(stream: TcpStream) -> io::Result<()> {
    let line = stream.recv_until("\n", 100).await?;
    let name = String::from_utf8_lossy(&line).trim_end().to_owned();
    // Truncating would endanger what an earlier try of the client's has saved.
    let file = fs::OpenOptions::new().write(true).create(true).open(name).await?;
    drop(file.write_at(0, line));
    file.sync_all().await?; // waits for the write, and fails if that did
    fs::sync_dir(".").await?;
    stream.send("saved\n").await
}

async fn client() {
    for name in NAMES {
        while !matches!(timeout(Duration::from_secs(1), submit(name)).await, Ok(Ok(()))) {
            sleep(Duration::from_millis(100)).await;
        }
    }
}

async fn submit(name: &str) -> io::Result<()> {
    let stream = TcpStream::connect("server:7000").await?;
    stream.send(format!("{name}\n")).await?;
    stream.recv_until("saved\n", 100).await.map(drop)
}

async fn scenario() {
    let host = Host::new("server");
    host.spawn(server);
    let client = Host::new("client").spawn(client);

    sleep(Duration::from_micros(sim::random(0..10_000))).await;
    host.crash();
    host.spawn(server);
    client.await;

    host.crash();
    sim::set_faults(Faults::NONE);
    let audit = host.spawn(async || {
        for name in NAMES {
            let line = File::open(name).await?.read_at(0, 100).await?;
            assert_eq!(&line[..], format!("{name}\n").as_bytes());
        }
        io::Result::Ok(())
    });
    audit.await.expect("it is not crashed again").expect("every file is there");
    sim::note("every line was saved");
}

fn main() {
    let faults = Faults::COMMON.resets(0.1).io_errors(0.05);
    Simulator::new().faults(faults).trace(|line| println!("{line}")).check([0], scenario);
}
