//! Each request as an overlapped call: how to make the call, and what its result means.

use crate::buf::{self, BufMut};
use crate::os::file::zero_at_end;
use crate::os::socket::{self, MAX_DATAGRAM, as_socket};
use crate::os::{self, check, check_winsock, is};
use crate::proactor::perform::{self, INLINE_COPY};
use crate::proactor::{Address, Handle, HandleKind, Outcome, Request};
use socket2::{SockAddr, SockAddrStorage, Socket, Type};
use std::io;
use std::os::windows::io::AsRawSocket;
use std::ptr::{self, null_mut};
use windows_sys::Win32::Foundation::ERROR_IO_PENDING;
use windows_sys::Win32::Networking::WinSock::{
    LPFN_ACCEPTEX, LPFN_CONNECTEX, SIO_GET_EXTENSION_FUNCTION_POINTER, SO_UPDATE_ACCEPT_CONTEXT,
    SO_UPDATE_CONNECT_CONTEXT, SOCKADDR_STORAGE, SOCKET, SOL_SOCKET, WSABUF,
    WSAGetOverlappedResult, WSAID_ACCEPTEX, WSAID_CONNECTEX, WSAIoctl, WSARecv, WSARecvFrom,
    WSASend, WSASendTo, setsockopt,
};
use windows_sys::Win32::Storage::FileSystem::{ReadFile, WriteFile};
use windows_sys::Win32::System::IO::{GetOverlappedResult, OVERLAPPED};
use windows_sys::core::GUID;

/// The most that one call sends. It completes only when all is taken, and until then its bytes are
/// locked in memory and no progress shows.
const SEND_SLICE: usize = 256 << 10;
/// The most that one call moves with direct I/O, which copies nothing on the loop's thread.
const DIRECT_SLICE: usize = 16 << 20;
/// What `AcceptEx` needs for each of its two addresses.
const ACCEPT_ADDRESS: usize = size_of::<SOCKADDR_STORAGE>() + 16;

/// A datagram's sender, as the kernel writes it.
#[repr(C)]
struct Sender {
    address: SockAddrStorage,
    len: i32,
}

/// A request, and what else the kernel uses while it has the request's call. All that the kernel
/// points to is on the heap, so this may move.
pub(super) struct Call {
    pub request: Request,
    /// Where a datagram or a pipe's bytes go.
    data: Option<BufMut>,
    /// Where addresses go.
    addresses: Option<BufMut>,
    /// The socket that an accept turns into the connection.
    connection: Option<Socket>,
}

/// Whether `request` has an overlapped call that returns without waiting.
pub(super) fn overlaps(request: &Request) -> bool {
    let is_bounded = |file: &Handle, len| len <= INLINE_COPY || file.open_flags().direct;
    match request {
        Request::Read { file, len, .. } => file.descriptor().overlaps() && is_bounded(file, *len),
        Request::Write { file, offset, data } => {
            // A write that extends a file makes its caller wait, overlapped or not.
            let end = offset + data.len() as u64;
            file.descriptor().overlaps()
                && is_bounded(file, data.len())
                && !file.open_flags().dsync
                && end <= file.opened_metadata().len()
                && os::file::len(file).is_ok_and(|len| end <= len)
        }
        _ => request.readiness().is_some(),
    }
}

impl Call {
    pub fn new(request: Request) -> Call {
        Call { request, data: None, addresses: None, connection: None }
    }

    /// The handle that the call is on.
    pub fn handle(&self) -> &Handle {
        let waits_on = || self.request.readiness().map(|(handle, _)| handle);
        self.request.file().or_else(waits_on).expect("the request overlaps")
    }

    /// Where in its file the call is.
    pub fn offset(&self) -> u64 {
        match self.request {
            Request::Read { offset, .. } | Request::Write { offset, .. } => offset,
            _ => 0,
        }
    }

    /// Makes the call. `Ok` means that a packet will follow, even if the call has already ended.
    ///
    /// # Safety
    ///
    /// `block` has just been prepared, and the kernel has no other call for `self`. After `Ok`,
    /// both stay alive and untouched until that packet.
    pub unsafe fn start(&mut self, block: *mut OVERLAPPED) -> io::Result<()> {
        let (handle, socket) = (self.handle().descriptor().raw(), raw_socket(self.handle()));
        let is_pipe = self.handle().kind() == HandleKind::Pipe;
        let (count, flags) = (null_mut(), &mut 0);
        // SAFETY: every buffer named below is as long as the call is told, and belongs to `self`,
        // which the caller keeps. Winsock copies a `WSABUF`, a destination and the flags before it
        // returns, and writes no count or flags after that.
        let started = unsafe {
            match &mut self.request {
                Request::Accept { listener } => {
                    let accept = extension::<LPFN_ACCEPTEX>(socket, WSAID_ACCEPTEX)?;
                    let domain = as_socket(listener).local_addr()?.domain();
                    let connection =
                        self.connection.insert(Socket::new(domain, Type::STREAM, None)?);
                    let connection = connection.as_raw_socket() as SOCKET;
                    let room = self.addresses.insert(BufMut::with_capacity(2 * ACCEPT_ADDRESS));
                    let (room, each) = (room.spare_ptr().cast(), ACCEPT_ADDRESS as u32);
                    let accept = accept.ok_or(io::ErrorKind::Unsupported)?;
                    check(accept(socket, connection, room, 0, each, each, &mut 0, block))
                }
                Request::Connect { address, .. } => {
                    let connect = extension::<LPFN_CONNECTEX>(socket, WSAID_CONNECTEX)?;
                    let (connect, to) =
                        (connect.ok_or(io::ErrorKind::Unsupported)?, address.to_os()?);
                    check(connect(
                        socket,
                        to.as_ptr().cast(),
                        to.len(),
                        ptr::null(),
                        0,
                        count,
                        block,
                    ))
                }
                Request::Recv { .. } | Request::Wait { .. } if is_pipe => {
                    let room = self.data.insert(BufMut::with_capacity(buf::RECV_BLOCK));
                    check(ReadFile(handle, room.spare_ptr(), buf::RECV_BLOCK as u32, count, block))
                }
                // A receive of no bytes only waits, so an idle connection holds no buffer.
                Request::Recv { .. } | Request::Ready { .. } => {
                    check_winsock(WSARecv(socket, &piece(&[]), 1, count, flags, block, None))
                }
                Request::Send { data, .. } => {
                    let data = piece(&data[..data.len().min(SEND_SLICE)]);
                    match is_pipe {
                        true => check(WriteFile(handle, data.buf, data.len, count, block)),
                        false => check_winsock(WSASend(socket, &data, 1, count, 0, block, None)),
                    }
                }
                Request::RecvFrom { .. } => {
                    let room = self.data.insert(BufMut::with_capacity(MAX_DATAGRAM));
                    let room = &WSABUF { len: MAX_DATAGRAM as u32, buf: room.spare_ptr() };
                    let sender = BufMut::aligned(size_of::<Sender>(), align_of::<Sender>());
                    let sender = self.addresses.insert(sender).spare_ptr().cast::<Sender>();
                    let address = SockAddrStorage::zeroed();
                    sender.write(Sender { len: address.size_of(), address });
                    let (from, len) = (sender.cast(), &raw mut (*sender).len);
                    check_winsock(WSARecvFrom(
                        socket, room, 1, count, flags, from, len, block, None,
                    ))
                }
                Request::SendTo { datagram, .. } => {
                    let data = &piece(&datagram.data);
                    let to = datagram.envelope.peer.as_ref().map(Address::to_os).transpose()?;
                    check_winsock(match to.as_ref().map(|to| (to.as_ptr().cast(), to.len())) {
                        Some((name, len)) => {
                            WSASendTo(socket, data, 1, count, 0, name, len, block, None)
                        }
                        None => WSASend(socket, data, 1, count, 0, block, None),
                    })
                }
                Request::Read { len, buffer: Some(buffer), .. } => {
                    let len = buffer.spare().len().min(*len).min(DIRECT_SLICE) as u32;
                    check(ReadFile(handle, buffer.spare_ptr(), len, count, block))
                }
                Request::Write { data, .. } => {
                    let len = data.len().min(DIRECT_SLICE) as u32;
                    check(WriteFile(handle, data.as_ptr(), len, count, block))
                }
                _ => unreachable!("the request overlaps"),
            }
        };
        started.or_else(|error| if is(&error, ERROR_IO_PENDING) { Ok(()) } else { Err(error) })
    }

    /// The bytes that the call moved, or why it failed.
    ///
    /// # Safety
    ///
    /// `block` is the call's, which has ended.
    pub unsafe fn result(&self, block: *const OVERLAPPED) -> io::Result<usize> {
        let (handle, mut count) = (self.handle(), 0);
        // SAFETY: the handle is open, and the kernel has done with the block.
        check(unsafe {
            match handle.kind() {
                // The other call would give errors that `io::ErrorKind` does not know.
                HandleKind::Socket => {
                    WSAGetOverlappedResult(raw_socket(handle), block, &mut count, 0, &mut 0)
                }
                _ => GetOverlappedResult(handle.descriptor().raw(), block, &mut count, 0),
            }
        })?;
        Ok(count as usize)
    }

    /// What the request came to, or `None` if it needs another call.
    ///
    /// # Safety
    ///
    /// `result` is that of the last call, from `start` if that failed and else from `result`.
    pub unsafe fn outcome(&mut self, result: io::Result<usize>) -> Option<io::Result<Outcome>> {
        let mut received = |count| {
            let mut data = self.data.take().expect("the call had a buffer");
            // SAFETY: the kernel wrote that many bytes.
            unsafe { data.assume_filled(count) };
            buf::take_received(&mut data)
        };
        match (&mut self.request, result) {
            (Request::Accept { listener }, Ok(_)) => {
                let connection = self.connection.take().expect("the call had a socket");
                match accepted(connection, listener) {
                    Err(error) if error.kind() == io::ErrorKind::NotConnected => None,
                    Err(error) if socket::died_in_backlog(&error) => None,
                    result => Some(result),
                }
            }
            (Request::Accept { .. }, Err(error)) if socket::died_in_backlog(&error) => None,
            (Request::Connect { socket: Some(socket), .. }, Ok(_)) => {
                let updated = update_context(raw_socket(socket), SO_UPDATE_CONNECT_CONTEXT, &[]);
                Some(updated.map(|()| Outcome::Opened(socket.clone())))
            }
            (Request::Recv { stream }, result) if stream.kind() == HandleKind::Pipe => match result
            {
                // Somebody wrote no bytes, which is not the end.
                Ok(0) => None,
                result => Some(zero_at_end(result).map(|count| Outcome::Data(received(count)))),
            },
            // Nothing is written to its pipe, which is closed when the child has ended.
            (request @ Request::Wait { .. }, result) => match zero_at_end(result) {
                Ok(_) => perform::unless_it_would_block(request),
                Err(error) => Some(Err(error)),
            },
            (request @ Request::Recv { .. }, Ok(_)) => perform::unless_it_would_block(request),
            (Request::Send { .. }, Ok(count)) => (count > 0).then_some(Ok(Outcome::Count(count))),
            (Request::RecvFrom { .. }, Ok(count)) => {
                let mut sender = self.addresses.take().expect("the call had room for a sender");
                // SAFETY: `start` wrote a `Sender` there, and the kernel an address of that length.
                let from = unsafe {
                    let Sender { address, len } = sender.spare_ptr().cast::<Sender>().read();
                    SockAddr::new(address, len)
                };
                Some(Ok(Outcome::Datagram(received(count), Address::from_os(&from))))
            }
            (Request::RecvFrom { socket, .. }, Err(error)) => {
                socket::datagram_error(socket, error).map(Err)
            }
            (Request::Read { buffer: Some(buffer), .. }, result) => match zero_at_end(result) {
                Ok(count) => {
                    // SAFETY: the kernel wrote that many bytes.
                    unsafe { buffer.assume_filled(count) };
                    perform::advance(&mut self.request, count)
                }
                Err(error) => Some(Err(error)),
            },
            (request @ Request::Write { .. }, Ok(count)) => perform::advance(request, count),
            (_, result) => Some(result.map(|_| Outcome::Done)),
        }
    }
}

fn raw_socket(handle: &Handle) -> SOCKET {
    as_socket(handle).as_raw_socket() as SOCKET
}

fn piece(data: &[u8]) -> WSABUF {
    WSABUF { len: data.len().try_into().unwrap_or(u32::MAX), buf: data.as_ptr().cast_mut() }
}

/// The connection has joined no port, so any loop can take it.
fn accepted(connection: Socket, listener: &Handle) -> io::Result<Outcome> {
    let listener = raw_socket(listener).to_ne_bytes();
    update_context(connection.as_raw_socket() as SOCKET, SO_UPDATE_ACCEPT_CONTEXT, &listener)?;
    let peer = Address::from_os(&connection.peer_addr()?);
    Ok(Outcome::Accepted(os::adopt(connection, HandleKind::Socket)?, peer))
}

/// Until this is done, a socket from `AcceptEx` or `ConnectEx` refuses `shutdown` and more.
fn update_context(socket: SOCKET, option: i32, value: &[u8]) -> io::Result<()> {
    let start = if value.is_empty() { ptr::null() } else { value.as_ptr() };
    // SAFETY: the call reads `value` only.
    check_winsock(unsafe { setsockopt(socket, SOL_SOCKET, option, start, value.len() as i32) })
}

/// Asks the socket's provider for one of its own functions.
///
/// # Safety
///
/// `F` is the optional function pointer that `id` stands for.
unsafe fn extension<F: Default>(socket: SOCKET, id: GUID) -> io::Result<F> {
    let mut function = F::default();
    // SAFETY: each buffer has the size given, and with no `OVERLAPPED` the call ends before them.
    check_winsock(unsafe {
        WSAIoctl(
            socket,
            SIO_GET_EXTENSION_FUNCTION_POINTER,
            ptr::from_ref(&id).cast(),
            size_of::<GUID>() as u32,
            ptr::from_mut(&mut function).cast(),
            size_of::<F>() as u32,
            &mut 0,
            null_mut(),
            None,
        )
    })?;
    Ok(function)
}
