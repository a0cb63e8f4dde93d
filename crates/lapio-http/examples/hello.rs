//! The smallest server. It speaks HTTP/1.1, and HTTP/2 to clients that know to ask.
//!
//! usage: hello [ADDRESS]

use std::{env, io};

use lapio::server::Server;
use lapio_http::{HttpConfig, HttpServer, Request};

async fn hello(_: &mut Request) -> &'static str {
    "Hello, World!"
}

fn main() -> io::Result<()> {
    let address = env::args().nth(1).unwrap_or("127.0.0.1:8080".into());
    let server = Server::new().listen(&*address)?;
    println!("http://{}/", server.local_addrs()[0]);
    lapio::run(HttpServer::open(HttpConfig::default()))?.run(server, || hello)
}
