//! `Datagram`: bytes with all that DNS and QUIC need to know of them.

use super::address::inet;
use crate::Buf;
use lapio_driver::proactor::{self, Address, Envelope};
use std::net::{IpAddr, SocketAddr};

/// What [`recv_many`](super::UdpSocket::recv_many) gives, and [`send_many`](super::UdpSocket::send_many)
/// takes: one datagram, or a run of them between the same two addresses.
///
/// `local` and `ecn` work on Linux and in the simulator. Elsewhere they are `None` in what is
/// received, and the system chooses them for what is sent.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Datagram {
    /// The bytes: of all the datagrams, if it is a run.
    pub data: Buf,
    /// Where it came from, or goes to.
    pub peer: SocketAddr,
    /// The address that it came to, or is to be sent from. A socket at `0.0.0.0` or `[::]` has
    /// many, and a client ignores an answer from another than the one that it asked.
    ///
    /// For a broadcast it is the interface's own address. For a multicast it is the group, and
    /// to send from that leaves the choice to the system.
    pub local: Option<IpAddr>,
    /// Its mark for explicit congestion notification.
    pub ecn: Option<Ecn>,
    /// Makes it a run: `data` is datagrams of this size, of which the last may be shorter. Linux
    /// takes a run through its network stack as one packet, at a fraction of the cost.
    ///
    /// What is received is a run only after [`set_coalescing`](super::UdpSocket::set_coalescing).
    pub segment_size: Option<u16>,
}

/// The ECN bits of an IP header (RFC 3168), of a packet that has any.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ecn {
    /// ECT(1): the sender understands ECN, as L4S uses it.
    Ect1 = 1,
    /// ECT(0): the sender understands ECN.
    Ect0 = 2,
    /// CE: a router on the way was congested.
    Ce = 3,
}

impl Datagram {
    /// One datagram for `peer`.
    #[inline]
    pub fn new(data: impl Into<Buf>, peer: SocketAddr) -> Datagram {
        Datagram { data: data.into(), peer, local: None, ecn: None, segment_size: None }
    }

    /// An answer to this one, from the address that it came to.
    #[inline]
    pub fn reply(&self, data: impl Into<Buf>) -> Datagram {
        Datagram { local: self.local, ..Datagram::new(data, self.peer) }
    }

    /// The bytes of each datagram in it.
    #[inline]
    pub fn segments(&self) -> impl Iterator<Item = &[u8]> {
        lapio_driver::os::segments(&self.data, self.segment_size.unwrap_or(0))
    }

    #[inline]
    pub(super) fn received(datagram: proactor::Datagram) -> Datagram {
        let proactor::Datagram { data, envelope: Envelope { peer, local, ecn }, segment_size } =
            datagram;
        let ecn = [Ecn::Ect1, Ecn::Ect0, Ecn::Ce].into_iter().find(|&known| known as u8 == ecn);
        let peer = inet(peer.expect("what is received has a sender"));
        Datagram {
            data,
            peer,
            local,
            ecn,
            segment_size: Some(segment_size).filter(|&size| size > 0),
        }
    }

    #[inline]
    pub(super) fn into_sent(self) -> proactor::Datagram {
        let (peer, ecn) = (Some(Address::Inet(self.peer)), self.ecn.map_or(0, |ecn| ecn as u8));
        let envelope = Envelope { peer, local: self.local, ecn };
        proactor::Datagram {
            data: self.data,
            envelope,
            segment_size: self.segment_size.unwrap_or(0),
        }
    }
}
