//! Protecting one record: RFC 8446 §5.2 for TLS 1.3, and RFC 5288 and RFC 7905 for TLS 1.2.

use crate::BufMut;
use aws_lc_rs::aead::{self, Aad, LessSafeKey, UnboundKey};
use rustls::crypto::cipher::{Iv, Nonce, make_tls12_aad};
use rustls::{ConnectionTrafficSecrets, ContentType, Error, PeerMisbehaved, ProtocolVersion};

/// A record starts with its type, a version that means nothing, and the length of the rest.
pub const HEADER: usize = 5;
/// The most content in one record.
pub const CONTENT: usize = 1 << 14;
/// The most that any layout adds to the content.
pub const OVERHEAD: usize = HEADER + EXPLICIT_NONCE + TAG;
const TAG: usize = 16;
const EXPLICIT_NONCE: usize = 8;

/// What a record holds between its header and its tag.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Layout {
    /// The content, its real type, and any padding.
    Tls13,
    /// The end of the nonce in the clear, and the content.
    Tls12Gcm,
    /// Only the content.
    Tls12ChaCha,
}

/// The key of one direction, and how many records it has protected.
pub struct Key {
    aead: LessSafeKey,
    iv: Iv,
    layout: Layout,
    sequence: u64,
}

impl Key {
    pub fn new(
        (sequence, secrets): (u64, ConnectionTrafficSecrets),
        version: ProtocolVersion,
    ) -> Result<Key, Error> {
        use ConnectionTrafficSecrets::*;
        let unknown = || Error::General("the cipher is not AES-GCM or ChaCha20-Poly1305".into());
        let (algorithm, key, iv, layout) = match secrets {
            Aes128Gcm { key, iv } => (&aead::AES_128_GCM, key, iv, Layout::Tls12Gcm),
            Aes256Gcm { key, iv } => (&aead::AES_256_GCM, key, iv, Layout::Tls12Gcm),
            Chacha20Poly1305 { key, iv } => {
                (&aead::CHACHA20_POLY1305, key, iv, Layout::Tls12ChaCha)
            }
            _ => return Err(unknown()),
        };
        let key = UnboundKey::new(algorithm, key.as_ref()).map_err(|_| unknown())?;
        let layout = if version == ProtocolVersion::TLSv1_3 { Layout::Tls13 } else { layout };
        Ok(Key { aead: LessSafeKey::new(key), iv, layout, sequence })
    }

    pub fn records_protected(&self) -> u64 {
        self.sequence
    }

    /// The next record's number and nonce. No nonce may be used twice.
    fn next(&mut self) -> Option<(u64, [u8; aead::NONCE_LEN])> {
        let sequence = self.sequence;
        self.sequence = sequence.checked_add(1)?;
        Some((sequence, Nonce::new(&self.iv, sequence).0))
    }

    /// Appends a record to `out`. `fill` appends its content, which is then encrypted in place.
    pub fn seal(
        &mut self,
        kind: ContentType,
        out: &mut BufMut,
        fill: impl FnOnce(&mut BufMut),
    ) -> Result<(), Error> {
        let (sequence, nonce) = self.next().ok_or(Error::EncryptError)?;
        let start = out.len();
        let shown = if self.layout == Layout::Tls13 { ContentType::ApplicationData } else { kind };
        out.extend_from_slice(&[shown.into(), 3, 3, 0, 0]);
        if self.layout == Layout::Tls12Gcm {
            out.extend_from_slice(&nonce[aead::NONCE_LEN - EXPLICIT_NONCE..]);
        }
        let content = out.len();
        fill(out);
        if self.layout == Layout::Tls13 {
            out.extend_from_slice(&[kind.into()]);
        }
        let len = (out.len() + TAG - start - HEADER) as u16;
        out[start + 3..start + HEADER].copy_from_slice(&len.to_be_bytes());

        let (before, content) = out.split_at_mut(content);
        let aad = match self.layout {
            Layout::Tls13 => &before[start..],
            _ => &make_tls12_aad(sequence, kind, ProtocolVersion::TLSv1_2, content.len()),
        };
        let nonce = aead::Nonce::assume_unique_for_key(nonce);
        let tag = self.aead.seal_in_place_separate_tag(nonce, Aad::from(aad), content);
        out.extend_from_slice(tag.map_err(|_| Error::EncryptError)?.as_ref());
        Ok(())
    }

    /// Appends the content of a whole `record` to `out`, and gives its type. After an error, what
    /// was appended must not be used.
    pub fn open(&mut self, record: &[u8], out: &mut BufMut) -> Result<ContentType, Error> {
        let (sequence, mut nonce) = self.next().ok_or(Error::DecryptError)?;
        let (header, body) = record.split_at(HEADER);
        let (mut body, tag) = body.split_last_chunk::<TAG>().ok_or(Error::DecryptError)?;
        if self.layout == Layout::Tls12Gcm {
            let explicit: &[u8; EXPLICIT_NONCE];
            (explicit, body) = body.split_first_chunk().ok_or(Error::DecryptError)?;
            nonce[aead::NONCE_LEN - EXPLICIT_NONCE..].copy_from_slice(explicit);
        }
        if body.len() > CONTENT + usize::from(self.layout == Layout::Tls13) {
            return Err(Error::PeerSentOversizedRecord);
        }
        let shown = ContentType::from(header[0]);
        let version = u16::from_be_bytes([header[1], header[2]]).into();
        let aad = match self.layout {
            Layout::Tls13 => header,
            _ => &make_tls12_aad(sequence, shown, version, body.len()),
        };
        let (nonce, start) = (aead::Nonce::assume_unique_for_key(nonce), out.len());
        out.resize(start + body.len(), 0);
        self.aead
            .open_separate_gather(nonce, Aad::from(aad), body, tag, &mut out[start..])
            .map_err(|_| Error::DecryptError)?;
        if self.layout != Layout::Tls13 {
            return Ok(shown);
        }
        let kind_at = out[start..].iter().rposition(|&byte| byte != 0);
        let kind_at = kind_at.filter(|_| shown == ContentType::ApplicationData);
        let end = start + kind_at.ok_or(PeerMisbehaved::IllegalTlsInnerPlaintext)?;
        let kind = out[end].into();
        out.truncate(end);
        Ok(kind)
    }
}
