//! Connection IDs, each of which names its socket and its process.
//!
//! An ID is a nonce, and then the socket's number and three zeros, masked by a cipher whose key only
//! this process has. So nobody else can tell that two IDs are of one connection (RFC 9000, section 5.1).

use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::aead::quic::{AES_128, HeaderProtectionKey};
use quinn_proto::{ConnectionId, ConnectionIdGenerator};

/// A process passes packets on to earlier releases by this length, so it must not change.
pub const ID_BYTES: usize = 13;
const NONCE_BYTES: usize = 8;
const LONG_HEADER: u8 = 0x80;
const PACKET_TYPE: u8 = 0x30;
const INITIAL: u8 = 0;

pub struct Key(HeaderProtectionKey);

/// Whose a datagram is.
#[derive(Debug, PartialEq)]
pub enum Owner {
    /// The socket of this process that has this number.
    Socket(u16),
    /// The client chose the ID, so it is for whichever socket has it.
    Anyone,
    /// Another process may have made the ID.
    Stranger,
    /// It may begin a connection, or belong to a handshake with another process.
    Unclear,
}

pub struct Generator {
    key: Arc<Key>,
    socket: u16,
    count: u64,
}

/// The ID of a packet that is past its handshake.
pub fn short_header_id(datagram: &[u8]) -> Option<&[u8; ID_BYTES]> {
    datagram.split_first().filter(|(first, _)| *first & LONG_HEADER == 0)?.1.first_chunk()
}

impl Key {
    pub fn new() -> Self {
        let mut secret = [0; 16];
        aws_lc_rs::rand::fill(&mut secret).expect("the system has randomness");
        Key(HeaderProtectionKey::new(&AES_128, &secret).expect("the key has the right length"))
    }

    #[inline]
    pub fn owner(&self, datagram: &[u8]) -> Owner {
        let (id, may_be_first) = match datagram {
            [first, rest @ ..] if first & LONG_HEADER == 0 => (rest, false),
            [first, _, _, _, _, len, rest @ ..] if usize::from(*len) == ID_BYTES => {
                let token_at = rest.get(ID_BYTES).map(|&len| ID_BYTES + 1 + usize::from(len));
                // Only a Retry gives a client a token, and that gives it an ID too.
                let has_token = token_at.and_then(|at| rest.get(at)) != Some(&0);
                (rest, first & PACKET_TYPE == INITIAL && !has_token)
            }
            _ => return Owner::Anyone,
        };
        match id.first_chunk().and_then(|id| self.socket_of(id)) {
            Some(socket) => Owner::Socket(socket),
            None if may_be_first => Owner::Unclear,
            None => Owner::Stranger,
        }
    }

    #[inline]
    fn socket_of(&self, id: &[u8; ID_BYTES]) -> Option<u16> {
        let (nonce, masked) = id.split_first_chunk()?;
        let mask = self.mask(*nonce, 0);
        match std::array::from_fn(|at| masked[at] ^ mask[at]) {
            [high, low, 0, 0, 0] => Some(u16::from_be_bytes([high, low])),
            _ => None,
        }
    }

    /// Each `purpose` has masks of its own.
    #[inline]
    fn mask(&self, nonce: [u8; NONCE_BYTES], purpose: u64) -> [u8; ID_BYTES - NONCE_BYTES] {
        self.0.new_mask([nonce, purpose.to_be_bytes()].as_flattened()).expect("it is one block")
    }
}

impl Generator {
    pub fn new(key: Arc<Key>, socket: u16) -> Self {
        Generator { key, socket, count: 0 }
    }
}

impl ConnectionIdGenerator for Generator {
    fn generate_cid(&mut self) -> ConnectionId {
        self.count += 1;
        let purposes = [1, 2].map(|half| half << 16 | u64::from(self.socket));
        let random = purposes.map(|purpose| self.key.mask(self.count.to_be_bytes(), purpose));
        let nonce = *random.as_flattened().first_chunk().expect("two masks make a nonce");
        let mut masked = self.key.mask(nonce, 0);
        masked.iter_mut().zip(self.socket.to_be_bytes()).for_each(|(byte, own)| *byte ^= own);
        ConnectionId::new(&[&nonce[..], &masked].concat())
    }

    fn cid_len(&self) -> usize {
        ID_BYTES
    }

    fn cid_lifetime(&self) -> Option<Duration> {
        None
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use proptest::prelude::*;

    use super::*;

    fn fixed_key(byte: u8) -> Arc<Key> {
        Arc::new(Key(HeaderProtectionKey::new(&AES_128, &[byte; 16]).unwrap()))
    }

    fn long(first: u8, id: &[u8], token_len: u8) -> Vec<u8> {
        [&[first, 0, 0, 0, 1, id.len() as u8], id, &[2, 7, 7, token_len]].concat()
    }

    #[test]
    fn an_id_names_its_socket_to_its_own_process_alone() {
        let (ours, theirs) = (fixed_key(1), fixed_key(2));
        for socket in [0, 1, 255, 256, u16::MAX] {
            let id = Generator::new(ours.clone(), socket).generate_cid();
            for (datagram, elsewhere) in [
                ([&[0x40], &id[..], b"rest"].concat(), Owner::Stranger),
                (long(0xe0, &id, 0), Owner::Stranger),
                (long(0xc0, &id, 9), Owner::Stranger),
                (long(0xc0, &id, 0), Owner::Unclear),
            ] {
                assert_eq!(ours.owner(&datagram), Owner::Socket(socket));
                assert_eq!(theirs.owner(&datagram), elsewhere);
            }
        }
        assert_eq!(ours.owner(&long(0xc0, &[9; 8], 0)), Owner::Anyone);
    }

    #[test]
    fn the_ids_of_one_socket_have_no_byte_in_common() {
        let mut generator = Generator::new(fixed_key(1), 3);
        let ids: Vec<_> = (0..1000).map(|_| generator.generate_cid()).collect();
        for at in 0..ID_BYTES {
            assert!(ids.iter().map(|id| id[at]).collect::<HashSet<_>>().len() > 200);
        }
    }

    proptest! {
        #![proptest_config(crate::message::syntax::seeded())]

        #[test]
        fn made_up_bytes_name_no_socket(
            first in any::<u8>(),
            len in prop::sample::select(vec![0, 8, ID_BYTES as u8, 255]),
            rest in prop::collection::vec(any::<u8>(), 0..40),
        ) {
            let datagram = [&[first, 0, 0, 0, 1, len], &rest[..]].concat();
            prop_assert!(!matches!(fixed_key(1).owner(&datagram), Owner::Socket(_)));
        }
    }
}
