//! A datagram's control messages, as the kernel lays them out: a length, a level, a kind and a
//! value, padded to a word. They are read and written as bytes, which needs no `unsafe`.

use crate::os::{Address, Datagram, Envelope};
use libc::{IP_PKTINFO, IP_TOS, IPPROTO_IP, IPPROTO_IPV6, IPV6_PKTINFO, IPV6_TCLASS};
use libc::{SOL_UDP, UDP_GRO, UDP_SEGMENT};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

const WORD: usize = size_of::<usize>();
const HEADER: usize = WORD + 2 * size_of::<i32>();
const _: () = assert!(HEADER == size_of::<libc::cmsghdr>());
/// Both families' addresses, the ECN bits and a run's size take 120. The rest is for what else the
/// socket's owner may have asked for, such as timestamps, which the kernel puts first.
const ROOM: usize = 224;
const ECN_BITS: u8 = 0b11;

#[repr(C, align(8))]
pub(super) struct Control {
    bytes: [u8; ROOM],
    len: usize,
}

impl Control {
    #[inline]
    pub fn new() -> Control {
        Control { bytes: [0; ROOM], len: 0 }
    }

    /// All of it, for the kernel to fill.
    pub fn room(&mut self) -> (*mut libc::c_void, usize) {
        (self.bytes.as_mut_ptr().cast(), ROOM)
    }

    pub fn written(&mut self) -> (*mut libc::c_void, usize) {
        (self.bytes.as_mut_ptr().cast(), self.len)
    }

    pub fn to_send(envelope: &Envelope, segment_size: Option<u16>) -> Control {
        let mut control = Control::new();
        // Nothing comes from a group, so the system chooses where to answer one from.
        match envelope.local.map(|local| local.to_canonical()).filter(|local| !local.is_multicast())
        {
            Some(IpAddr::V4(local)) => {
                control.push(IPPROTO_IP, IP_PKTINFO, &[&[0; 4], &local.octets(), &[0; 4]])
            }
            Some(IpAddr::V6(local)) => {
                control.push(IPPROTO_IPV6, IPV6_PKTINFO, &[&local.octets(), &[0; 4]])
            }
            None => {}
        }
        if envelope.ecn != 0 {
            let class = i32::from(envelope.ecn).to_ne_bytes();
            match envelope.peer {
                Some(Address::Inet(peer)) if peer.ip().to_canonical().is_ipv6() => {
                    control.push(IPPROTO_IPV6, IPV6_TCLASS, &[&class]);
                }
                _ => control.push(IPPROTO_IP, IP_TOS, &[&class]),
            }
        }
        if let Some(size) = segment_size {
            control.push(SOL_UDP, UDP_SEGMENT, &[&size.to_ne_bytes()]);
        }
        control
    }

    fn push(&mut self, level: i32, kind: i32, value: &[&[u8]]) {
        let len = HEADER + value.iter().map(|part| part.len()).sum::<usize>();
        let header = [&len.to_ne_bytes()[..], &level.to_ne_bytes(), &kind.to_ne_bytes()];
        for part in header.iter().chain(value) {
            self.bytes[self.len..][..part.len()].copy_from_slice(part);
            self.len += part.len();
        }
        self.len = self.len.next_multiple_of(WORD);
    }

    /// Notes in `datagram` what the first `len` bytes say of it.
    #[inline]
    pub fn read(&self, len: usize, datagram: &mut Datagram) {
        let mut rest = &self.bytes[..len];
        while let Some((len, after)) = rest.split_first_chunk()
            && let Some((level, after)) = after.split_first_chunk()
            && let Some(kind) = after.first_chunk()
            && let len = usize::from_ne_bytes(*len)
            && let Some(value) = rest.get(HEADER..len)
        {
            note(i32::from_ne_bytes(*level), i32::from_ne_bytes(*kind), value, datagram);
            rest = rest.get(len.next_multiple_of(WORD)..).unwrap_or_default();
        }
    }
}

fn note(level: i32, kind: i32, value: &[u8], datagram: &mut Datagram) -> Option<()> {
    let envelope = &mut datagram.envelope;
    let number = || value.first_chunk().copied().map(i32::from_ne_bytes);
    match (level, kind) {
        (SOL_UDP, UDP_GRO) => datagram.segment_size = number()? as u16,
        (IPPROTO_IP, IP_TOS) => envelope.ecn = value.first()? & ECN_BITS,
        (IPPROTO_IPV6, IPV6_TCLASS) => envelope.ecn = number()? as u8 & ECN_BITS,
        (IPPROTO_IPV6, IPV6_PKTINFO) => {
            envelope.local.get_or_insert(Ipv6Addr::from(*value.first_chunk::<16>()?).into());
        }
        (IPPROTO_IP, IP_PKTINFO) => {
            let address = |at| Some(Ipv4Addr::from(*value.get(at..)?.first_chunk::<4>()?));
            // They differ for a broadcast, which is answered from the interface's own address. That
            // is not known of a datagram that was queued before anyone asked.
            let (own, sent_to) = (address(4)?, address(8)?);
            let local = if own.is_unspecified() || sent_to.is_multicast() { sent_to } else { own };
            envelope.local = Some(match envelope.peer {
                Some(Address::Inet(SocketAddr::V6(_))) => local.to_ipv6_mapped().into(),
                _ => local.into(),
            });
        }
        _ => {}
    }
    Some(())
}
