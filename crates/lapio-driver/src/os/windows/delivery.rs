//! Whether a stream's bytes have arrived. Windows has no count of the bytes that it still holds,
//! but it tells a connection's state, and `FIN_WAIT_2` means that the peer has acknowledged the FIN
//! and so everything before it.

use super::check_winsock;
use super::stream::as_socket;
use crate::os::Handle;
use std::cell::RefCell;
use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr};
use std::os::windows::io::AsRawSocket;
use std::time::Instant;
use std::{io, ptr, slice};
use windows_sys::Win32::Foundation::ERROR_INSUFFICIENT_BUFFER;
use windows_sys::Win32::NetworkManagement::IpHelper::{
    GetTcp6Table, GetTcpTable, MIB_TCP_STATE_FIN_WAIT2, MIB_TCP6ROW, MIB_TCPROW_LH,
};
use windows_sys::Win32::Networking::WinSock::{
    SIO_TCP_INFO, TCP_INFO_v0, TCPSTATE_CLOSED, TCPSTATE_FIN_WAIT_2, TCPSTATE_TIME_WAIT, WSAIoctl,
};

/// Progress is told in steps of this many bytes, so that probing a closed window is none.
const STEP: u64 = 256;
/// A reading of the connection table is used for this many times as long as it took.
const TABLE_LIFE: u32 = 4;

/// Zero once the FIN is acknowledged. Until then, a number that changes as the peer takes bytes.
pub(crate) fn unacknowledged(socket: &Handle) -> io::Result<usize> {
    let Ok(info) = tcp_info(socket) else {
        return Ok((!is_listed_as_delivered(socket)?).into());
    };
    if matches!(info.State, TCPSTATE_FIN_WAIT_2 | TCPSTATE_TIME_WAIT | TCPSTATE_CLOSED) {
        return Ok(0);
    }
    let in_doubt = u64::from(info.BytesInFlight) + u64::from(info.BytesRetrans);
    Ok(((info.BytesOut.saturating_sub(in_doubt) / STEP) as usize).saturating_add(1))
}

fn tcp_info(socket: &Handle) -> io::Result<TCP_INFO_v0> {
    let (version, mut info, mut written) = (0u32, TCP_INFO_v0::default(), 0);
    // SAFETY: each buffer has the size given, and with no `OVERLAPPED` the call ends before them.
    check_winsock(unsafe {
        WSAIoctl(
            as_socket(socket).as_raw_socket() as _,
            SIO_TCP_INFO,
            ptr::from_ref(&version).cast(),
            size_of_val(&version) as u32,
            ptr::from_mut(&mut info).cast(),
            size_of::<TCP_INFO_v0>() as u32,
            &mut written,
            ptr::null_mut(),
            None,
        )
    })?;
    Ok(info)
}

/// A connection's local end and its remote one.
type Ends = [SocketAddr; 2];

fn end(address: impl Into<IpAddr>, port: u16) -> SocketAddr {
    SocketAddr::new(address.into().to_canonical(), port)
}

/// Asks the table of all connections, which a system without `SIO_TCP_INFO` still has. An old
/// reading can only make a stream linger for longer.
fn is_listed_as_delivered(socket: &Handle) -> io::Result<bool> {
    thread_local! {
        /// The last reading, and when it expires.
        static READING: RefCell<Option<(HashSet<Ends>, Instant)>> = const { RefCell::new(None) };
    }
    let ends = [as_socket(socket).local_addr()?, as_socket(socket).peer_addr()?]
        .map(|address| address.as_socket().map(|address| end(address.ip(), address.port())));
    let [Some(local), Some(peer)] = ends else { return Err(io::ErrorKind::Unsupported.into()) };
    let look_up = |reading: &RefCell<Option<(HashSet<Ends>, Instant)>>| {
        let (mut reading, began) = (reading.borrow_mut(), Instant::now());
        reading.take_if(|(_, expires)| *expires <= began);
        let read = || (delivered(), Instant::now() + began.elapsed() * TABLE_LIFE);
        reading.get_or_insert_with(read).0.contains(&[local, peer])
    };
    // While the thread is exiting, there is nowhere to keep a reading.
    Ok(READING.try_with(look_up).unwrap_or_else(|_| delivered().contains(&[local, peer])))
}

/// The connections that are in `FIN_WAIT_2`.
fn delivered() -> HashSet<Ends> {
    let port = |field: u32| u16::from_be(field as u16);
    let mut all = HashSet::new();
    // SAFETY: each call fills a table of the rows named. Their unions are of plain integers.
    unsafe {
        for row in rows::<MIB_TCPROW_LH>(|table, size| GetTcpTable(table.cast(), size, 0)) {
            if row.Anonymous.State == MIB_TCP_STATE_FIN_WAIT2 {
                let local = end(row.dwLocalAddr.to_ne_bytes(), port(row.dwLocalPort));
                all.insert([local, end(row.dwRemoteAddr.to_ne_bytes(), port(row.dwRemotePort))]);
            }
        }
        for row in rows::<MIB_TCP6ROW>(|table, size| GetTcp6Table(table.cast(), size, 0)) {
            if row.State == MIB_TCP_STATE_FIN_WAIT2 {
                let local = end(row.LocalAddr.u.Byte, port(row.dwLocalPort));
                all.insert([local, end(row.RemoteAddr.u.Byte, port(row.dwRemotePort))]);
            }
        }
    }
    all
}

/// Reads a table, which is a count and then the rows. It is empty if the system will not say.
///
/// # Safety
///
/// `fill` is given a buffer and its size. It writes such a table of `Row`, whose every bit pattern
/// is valid, or else the size that it needs.
unsafe fn rows<Row: Copy>(fill: impl Fn(*mut u32, &mut u32) -> u32) -> Vec<Row> {
    const { assert!(align_of::<Row>() == align_of::<u32>()) };
    let mut table = vec![0u32; 16 << 10];
    loop {
        let mut size = size_of_val(&*table) as u32;
        match fill(table.as_mut_ptr(), &mut size) {
            0 => break,
            // Twice what it needs, since the table grows meanwhile.
            ERROR_INSUFFICIENT_BUFFER => table.resize((size as usize / 2).max(table.len()), 0),
            _ => return Vec::new(),
        }
    }
    let count = (table[0] as usize).min(size_of_val(&table[1..]) / size_of::<Row>());
    // SAFETY: that many rows lie within the table, aligned and initialised.
    unsafe { slice::from_raw_parts(table[1..].as_ptr().cast(), count) }.to_vec()
}
