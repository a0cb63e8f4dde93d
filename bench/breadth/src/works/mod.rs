//! The works. A side sets one turn up, times it with `meter`, and checks what it did.

mod bulk;
mod echo;
mod files;
mod flow;
mod log;
mod messages;
mod pipelined;
mod relay;
mod short_tasks;
mod sockets;
mod tasks;
mod threads;
mod tree;
mod udp;

use crate::link::*;
use crate::meter::*;
use lapio::{Buf, net::TcpStream};
use std::io::{self, Read, Result, Write};
use std::{os::fd::AsRawFd, thread};
use tokio::io::{
    AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, BufWriter,
};

type Side = fn() -> Result<Cost>;

#[derive(Clone)]
pub struct Work {
    pub name: &'static str,
    pub unit: &'static str,
    /// lapio, tokio, and then any others. `floor` is the work with no runtime and no promises.
    pub sides: Vec<(&'static str, Side)>,
}

fn work(name: &'static str, unit: &'static str, lapio: Side, tokio: Side) -> Work {
    Work { name, unit, sides: vec![("lapio", lapio), ("tokio", tokio)] }
}

impl Work {
    fn and(mut self, name: &'static str, side: Side) -> Work {
        self.sides.push((name, side));
        self
    }
}

pub fn all() -> Vec<Work> {
    let network = [
        echo::works,
        bulk::works,
        relay::works,
        pipelined::works,
        sockets::works,
        messages::works,
        udp::works,
        flow::works,
    ];
    network
        .iter()
        .chain(&[tasks::works, threads::works, log::works, tree::works])
        .chain(&[short_tasks::works, files::works])
        .flat_map(|works| works())
        .collect()
}

/// Of operations that end in order, only the last need be awaited.
fn later<T>(_: T, later: T) -> T {
    later
}
