//! The smallest server. It speaks HTTP/1.1, and HTTP/2 to clients that know to ask.
//!
//! usage: hello [ADDRESS]

use std::{env, io};

use lapio_http::{Config, Request};

async fn hello(_: &mut Request) -> &'static str {
    "Hello, World!"
}

fn main() -> io::Result<()> {
    let mut config = Config::default();
    config.listen.extend(env::args().nth(1));
    lapio_http::run_with(config, || hello)
}
