//! A TCP proxy: `proxy ADDR UPSTREAM [IDLE_SECONDS [SEND_SECONDS]]`.
//!
//! Each direction ends on its own, so half-close works. A connection is reset when nothing has
//! moved either way for the idle time (300), or a peer has taken nothing for the send time (60).

use lapio::net::{TcpListener, TcpStream, relay};
use lapio::time::timeout;
use std::io;
use std::process::ExitCode;
use std::time::Duration;

#[derive(Clone, Copy)]
struct Timeouts {
    idle: Duration,
    send: Duration,
}

async fn serve(client: TcpStream, upstream: String, timeouts: Timeouts) -> io::Result<()> {
    let connected = timeout(timeouts.idle, TcpStream::connect(upstream)).await;
    let server =
        connected.unwrap_or_else(|late| Err(late.into())).inspect_err(|_| client.abort())?;
    for stream in [&client, &server] {
        stream.set_nodelay(true)?;
        stream.set_send_timeout(Some(timeouts.send));
    }
    relay(&client, &server, timeouts.idle).await.map(drop)
}

fn run() -> Result<(), Box<dyn std::error::Error>> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let ([address, upstream, ..], ..=4) = (&args[..], args.len()) else {
        return Err("usage: proxy ADDR UPSTREAM [IDLE_SECONDS [SEND_SECONDS]]".into());
    };
    let seconds = |at: usize, default: &str| {
        let text = args.get(at).map_or(default, String::as_str);
        let span = text.parse().ok().and_then(|n| Duration::try_from_secs_f64(n).ok());
        span.filter(|span| !span.is_zero()).ok_or(format!("{text:?} is not a number of seconds"))
    };
    let timeouts = Timeouts { idle: seconds(2, "300")?, send: seconds(3, "60")? };
    let listener =
        TcpListener::bind(address).map_err(|e| format!("cannot listen on {address}: {e}"))?;
    println!("listening on {}", listener.local_addr()?);

    lapio::run(async {
        loop {
            let (client, peer) = listener.accept().await?;
            let served = serve(client, upstream.clone(), timeouts);
            lapio::spawn(async move { served.await.map_err(|error| eprintln!("{peer}: {error}")) });
        }
    })
}

fn main() -> ExitCode {
    run()
        .map_err(|error| eprintln!("proxy: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
