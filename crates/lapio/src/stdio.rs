//! Standard input, output and error.
//!
//! Other processes share these streams, so they are never made non-blocking. A pool thread does the
//! waiting instead, be it for a terminal, a pipe or a file.
//!
//! A thread has one of each, and every call gives a handle to that one. So a thread's sends go out
//! in call order, and input that no receive has returned is kept for that thread's next. They do
//! not go through `std`'s buffers: the order between them and `println!`, or another thread, is not
//! kept. [`run`](crate::run), [`drain`](crate::drain) and the thread's end wait for the output,
//! however long it takes.
//!
//! ```no_run
//! let (input, output) = (lapio::stdio::stdin()?, lapio::stdio::stdout()?);
//! while let chunk = input.recv().wait()? && !chunk.is_empty() {
//!     output.send(chunk).wait()?;
//! }
//! # std::io::Result::Ok(())
//! ```

use crate::engine::EndpointKind;
use crate::net::endpoint::Endpoint;
use crate::net::methods;
use crate::op::outcome;
use crate::runtime::current;
use lapio_driver::proactor::{Outcome, Request, StandardStream};
use std::io;
use std::time::Duration;

fn open(stream: StandardStream) -> io::Result<Endpoint> {
    // The loop keeps them rather than the thread, which has several loops in the simulator.
    let known = current::if_running(|runtime| runtime.standard_streams[stream as usize].get());
    if let Some(key) = known.flatten() {
        return Ok(Endpoint::share(key));
    }
    let key = current::try_engine(|engine| {
        let made = engine.proactor.call(Request::Standard { stream });
        let handle = made.map(outcome!(Outcome::Opened(handle) => handle))?;
        let key = engine.add_endpoint(handle, EndpointKind::Pipe);
        // A person reading through a pager is not a peer to give up on.
        engine.set_linger(key, Duration::MAX);
        Ok(key)
    })?;
    current::with(|runtime| runtime.standard_streams[stream as usize].set(Some(key)));
    Ok(Endpoint::share(key))
}

/// This thread's standard input.
pub fn stdin() -> io::Result<Input> {
    open(StandardStream::Input).map(Input)
}

/// This thread's standard output.
pub fn stdout() -> io::Result<Output> {
    open(StandardStream::Output).map(Output)
}

/// This thread's standard error.
pub fn stderr() -> io::Result<Output> {
    open(StandardStream::Error).map(Output)
}

/// Standard input. Dropping it closes nothing.
///
/// Once a receive has had to wait, the read stays in flight until input comes. It holds up neither
/// the end of `run` nor that of the process.
#[derive(Clone, Debug)]
pub struct Input(Endpoint);

impl Input {
    methods::receive_methods!();
}

methods::frame_source!(Input);

/// Standard output or standard error. Dropping it closes nothing.
#[derive(Clone, Debug)]
pub struct Output(Endpoint);

impl Output {
    methods::send_methods!();
}
