//! A user's counted reference to a stream, a listener or a datagram socket in the engine.

use crate::engine::{Begun, Content, EndpointKind, Engine, Finish, Parts, Target, Want};
use crate::fs::File;
use crate::op::{Op, outcome};
use crate::runtime::current;
use crate::{Buf, BufMut};
use lapio_driver::proactor::{Address, BindFlags, Handle, Outcome, PairKind, Request};
use lapio_driver::proactor::{SocketKind, SocketOption};
use lapio_driver::slots::Key;
use smallvec::SmallVec;
use std::io::{self, ErrorKind};
use std::marker::PhantomData;

#[derive(Debug)]
pub(crate) struct Endpoint {
    key: Key,
    not_send: PhantomData<*const ()>,
}

impl Endpoint {
    pub fn new(handle: Handle, kind: EndpointKind) -> Endpoint {
        let key = current::engine(|engine| engine.add_endpoint(handle, kind));
        Endpoint { key, not_send: PhantomData }
    }

    /// One more reference to an endpoint of the current loop.
    pub fn share(key: Key) -> Endpoint {
        current::tidy_up(|engine| engine.add_endpoint_user(key));
        Endpoint { key, not_send: PhantomData }
    }

    pub fn key(&self) -> Key {
        self.key
    }

    pub fn attach(parts: Parts) -> Endpoint {
        Endpoint { key: current::engine(|engine| engine.attach(parts)), not_send: PhantomData }
    }

    /// Two ends that are connected to each other.
    pub fn pair(kind: PairKind) -> io::Result<(Endpoint, Endpoint)> {
        let pair = current::try_engine(|engine| engine.proactor.call(Request::Pair { kind }));
        let (one, other) = pair.map(outcome!(Outcome::Pair(one, other) => (one, other)))?;
        let kind = match kind {
            PairKind::Stream => EndpointKind::Local,
            PairKind::Datagram => EndpointKind::Datagram,
            PairKind::Pipe => EndpointKind::Pipe,
        };
        Ok((Endpoint::new(one, kind), Endpoint::new(other, kind)))
    }

    #[inline]
    pub fn with<R>(&self, action: impl FnOnce(&mut Engine, Key) -> R) -> R {
        current::engine(|engine| action(engine, self.key))
    }

    #[inline(always)]
    pub fn start<T>(
        &self,
        begin: impl FnOnce(&mut Engine, Key) -> Begun,
        convert: fn(Outcome) -> T,
    ) -> Op<T> {
        Op::start(|engine| Ok(begin(engine, self.key)), convert)
    }

    #[inline(always)]
    pub fn receive(&self, want: Want) -> Op<Buf> {
        Op::receive(self.key, want)
    }

    pub fn recv_at_most(&self, len: usize) -> Op<Buf> {
        if len == 0 {
            let message = "cannot receive at most 0 bytes, which would look like the stream's end";
            let refusal = Begun::failed(io::Error::new(ErrorKind::InvalidInput, message));
            return self.start(|_, _| refusal, |_| Buf::new());
        }
        self.receive(Want::AtMost(len))
    }

    pub fn recv_into(&self, buffer: BufMut) -> Op<BufMut> {
        let begin = |engine: &mut Engine, key| match buffer.len() < buffer.capacity() {
            true => engine.receive(key, Want::Into(buffer)),
            false => Begun::failed(io::Error::new(
                ErrorKind::InvalidInput,
                "the buffer has no room to receive into: clear it, or reserve more",
            )),
        };
        self.start(begin, outcome!(Outcome::Filled(buffer) => buffer))
    }

    /// The next connection or datagram.
    #[inline]
    pub fn next_item<T>(&self, convert: fn(Outcome) -> T) -> Op<T> {
        self.start(|engine, key| engine.receive(key, Want::Any), convert)
    }

    #[inline(always)]
    pub fn send(&self, data: Buf) -> Op<()> {
        Op::send(self.key, data)
    }

    pub fn send_vectored(&self, pieces: impl IntoIterator<Item: Into<Buf>>) -> Op<()> {
        let pieces = pieces.into_iter().map(|piece| Some(Content::Bytes(piece.into())));
        let mut contents: SmallVec<[_; 32]> = pieces.collect();
        if contents.is_empty() {
            contents.push(Some(Content::Bytes(Buf::new())));
        }
        let begin = |engine: &mut Engine, key| {
            let len = contents.iter().flatten().map(Content::memory).sum();
            if !engine.may_coalesce(key, len) || !current::is_in_task() {
                return engine.send_all(key, &mut contents);
            }
            for content in contents.iter_mut().filter_map(Option::take) {
                let Content::Bytes(mut piece) = content else { unreachable!("all are bytes") };
                engine.coalesce(key, &mut piece);
            }
            Begun::OK
        };
        self.start(begin, drop)
    }

    pub fn send_file(&self, file: &File, offset: u64, len: u64) -> Op<()> {
        let begin = |engine: &mut Engine, key| match file.range(engine, offset, len) {
            Ok(file) => engine.send_all(key, &mut [Some(Content::File { file, offset, len })]),
            Err(error) => {
                // Later sends must not go out with this one missing.
                engine.abort(key, crate::engine::duplicate(&error));
                Begun::failed(error)
            }
        };
        self.start(begin, drop)
    }

    #[inline]
    pub fn send_datagram(&self, data: Buf, to: Option<Address>) -> Op<()> {
        self.start(
            |engine, key| {
                engine.send_datagrams(key, &mut [lapio_driver::proactor::Datagram::new(data, to)])
            },
            drop,
        )
    }

    pub fn abort(&self) {
        let aborted = io::Error::new(ErrorKind::ConnectionAborted, "the stream was aborted");
        self.with(|engine, key| engine.abort(key, aborted));
    }

    /// Takes it off the loop. `finish` must make a `T`.
    pub fn detach<T: 'static>(&self, finish: Finish) -> Op<T> {
        self.start(
            |engine, key| engine.detach(key, finish),
            outcome!(Outcome::Other(made) => *made.downcast().expect("`finish` makes a `T`")),
        )
    }

    pub fn call(&self, request: impl FnOnce(Handle) -> Request) -> io::Result<Outcome> {
        current::try_engine(|engine| engine.call_on(self.key, request))
    }

    pub fn local_address(&self) -> io::Result<Address> {
        self.call(|socket| Request::LocalAddress { socket }).map(outcome!(Outcome::Address(a) => a))
    }

    pub fn peer_address(&self) -> io::Result<Address> {
        self.call(|socket| Request::PeerAddress { socket }).map(outcome!(Outcome::Address(a) => a))
    }

    pub fn set_option(&self, option: SocketOption, value: impl Into<usize>) -> io::Result<()> {
        let value = value.into();
        self.call(|socket| Request::SetOption { socket, option, value }).map(drop)
    }

    pub fn option(&self, option: SocketOption) -> io::Result<usize> {
        self.call(|socket| Request::GetOption { socket, option })
            .map(outcome!(Outcome::Count(value) => value))
    }
}

/// Makes a socket at the first of the target's addresses that works.
pub(crate) fn bind(target: Target, kind: SocketKind) -> io::Result<Handle> {
    bind_first(target, |address| bind_at(address, kind, BindFlags::default()))
}

pub(super) fn bind_at(address: Address, kind: SocketKind, flags: BindFlags) -> io::Result<Handle> {
    current::try_engine(|engine| engine.proactor.call(Request::Bind { address, kind, flags }))
        .map(outcome!(Outcome::Opened(handle) => handle))
}

/// Calls `bind` with each of the target's addresses, until one works.
pub(crate) fn bind_first<T>(
    target: Target,
    mut bind: impl FnMut(Address) -> io::Result<T>,
) -> io::Result<T> {
    let candidates: Vec<Address> = match target {
        Target::Address(address) => vec![address],
        Target::AnyOf(addresses) => addresses.into_iter().map(Address::Inet).collect(),
        Target::Name { host, port } => {
            let found = current::try_engine(|engine| engine.proactor.look_up(&host, port))?;
            found.into_iter().map(Address::Inet).collect()
        }
    };
    let mut result = Err(io::Error::new(ErrorKind::InvalidInput, "no address to bind to"));
    for address in candidates {
        result = bind(address);
        // Moving on from a port in use would leave two servers behind one name.
        if result.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::AddrInUse) {
            break;
        }
    }
    result
}

impl Clone for Endpoint {
    fn clone(&self) -> Endpoint {
        Endpoint::share(self.key)
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        current::tidy_up(|engine| engine.remove_endpoint_user(self.key));
    }
}
