//! Finds out whether a precompressed file unpacks to its original, as a browser would unpack it.

use std::cell::RefCell;
use std::io::{self, ErrorKind, Write};
use std::rc::Rc;

use hashlink::LruCache;
use lapio::time;
use tokio::sync::{Semaphore, SetOnce};
use xxhash_rust::xxh3::Xxh3Default;
use zstd::stream::{raw, zio};

use super::encoding::Encoding;
use crate::limits;
use crate::message::{Body, Piece};
use crate::off_loop::off_loop;

/// Browsers refuse a Zstandard window of over 8 MiB (RFC 9659).
const ZSTD_WINDOW_LOG: u32 = 23;
/// The first seven bits of Brotli's large-window variant, which no browser reads.
const BROTLI_LARGE_WINDOW: u8 = 0x11;

/// `None` if a file could not be read.
type Verdict = SetOnce<Option<bool>>;

/// One loop's verdicts. Each pair of versions is unpacked once, off the loop.
pub struct Verdicts {
    known: RefCell<LruCache<(u64, u64), Rc<Verdict>>>,
    /// For small originals and for large ones, so that a page never waits for an archive. Each check
    /// holds a clone, which counts them.
    lanes: [Rc<Semaphore>; 2],
}

impl Verdicts {
    pub fn new() -> Self {
        let known = RefCell::new(LruCache::new(limits::SIBLING_VERDICTS));
        Verdicts { known, lanes: [(); 2].map(|()| Rc::new(Semaphore::new(limits::UNPACKINGS))) }
    }

    /// Each file comes with its version. If finding out takes long the answer is no for now, and the
    /// check goes on.
    pub async fn is_packed_form(
        &self,
        (ours, original): (u64, &Piece),
        (theirs, packed): (u64, &Piece),
        encoding: &'static Encoding,
    ) -> bool {
        let is_large = original.len().max(packed.len()) > limits::SMALL_ORIGINAL_BYTES;
        let lane = &self.lanes[usize::from(is_large)];
        let known = self.known.borrow_mut().get(&(ours, theirs)).cloned();
        let verdict = match known.filter(|verdict| verdict.get() != Some(&None)) {
            Some(verdict) if is_large => return verdict.get() == Some(&Some(true)),
            Some(verdict) => verdict,
            None if Rc::strong_count(lane) > limits::QUEUED_JOBS => return false,
            None => {
                let (lane, verdict) = (lane.clone(), Rc::new(SetOnce::new()));
                let (original, packed, sought) =
                    (original.clone(), packed.clone(), verdict.clone());
                lapio::spawn(async move {
                    let _turn = lane.acquire().await;
                    let _ = sought.set(compare(original, packed, encoding).await.ok());
                });
                self.known.borrow_mut().insert((ours, theirs), verdict.clone());
                verdict
            }
        };
        let found = match verdict.get() {
            Some(found) => Some(found),
            None => time::timeout(limits::SIBLING_WAIT, verdict.wait()).await.ok(),
        };
        found == Some(&Some(true))
    }
}

async fn compare(original: Piece, packed: Piece, encoding: &Encoding) -> io::Result<bool> {
    let len = original.len();
    let Some(unpacked) = digest(packed, Decoder::new(encoding.name, len)?).await? else {
        return Ok(false);
    };
    Ok(digest(original, Decoder::Identity(Digest::of(len))).await? == Some(unpacked))
}

/// The hash of what `decoder` makes of `file`. `None` if it refuses the file.
async fn digest(file: Piece, mut decoder: Decoder) -> io::Result<Option<u128>> {
    let (mut body, mut is_first) = (Body::from(file), true);
    while let Some(chunk) = body.next().await? {
        let is_brotli_start =
            std::mem::take(&mut is_first) && matches!(decoder, Decoder::Brotli(_));
        if is_brotli_start && chunk[0] & 0x7f == BROTLI_LARGE_WINDOW {
            return Ok(None);
        }
        match off_loop(move || decoder.input().write_all(&chunk).map(|()| decoder)).await? {
            Ok(fed) => decoder = fed,
            Err(_) => return Ok(None),
        }
    }
    Ok(off_loop(move || decoder.finish()).await?.ok())
}

enum Decoder {
    Identity(Digest),
    Brotli(Box<brotli::DecompressorWriter<Digest>>),
    Zstd(Box<zio::Writer<Digest, raw::Decoder<'static>>>),
    /// It takes one member, since some browsers drop the rest.
    Gzip(Box<flate2::write::GzDecoder<Digest>>),
}

impl Decoder {
    /// It fails unless it makes `len` bytes.
    fn new(encoding: &str, len: u64) -> io::Result<Self> {
        let output = Digest::of(len);
        Ok(match encoding {
            "br" => Decoder::Brotli(brotli::DecompressorWriter::new(output, 32 << 10).into()),
            "zstd" => {
                let mut decoder = raw::Decoder::new()?;
                decoder.set_parameter(raw::DParameter::WindowLogMax(ZSTD_WINDOW_LOG))?;
                Decoder::Zstd(zio::Writer::new(output, decoder).into())
            }
            _ => Decoder::Gzip(flate2::write::GzDecoder::new(output).into()),
        })
    }

    fn input(&mut self) -> &mut dyn Write {
        match self {
            Decoder::Identity(output) => output,
            Decoder::Brotli(decoder) => decoder,
            Decoder::Zstd(decoder) => decoder,
            Decoder::Gzip(decoder) => decoder,
        }
    }

    /// Fails if the input was cut short.
    fn finish(self) -> io::Result<u128> {
        let output = match self {
            Decoder::Identity(output) => output,
            Decoder::Brotli(decoder) => decoder.into_inner().or(Err(ErrorKind::UnexpectedEof))?,
            Decoder::Zstd(mut decoder) => decoder.finish().map(|()| decoder.into_inner().0)?,
            Decoder::Gzip(decoder) => decoder.finish()?,
        };
        if output.left == 0 {
            Ok(output.hasher.digest128())
        } else {
            Err(ErrorKind::UnexpectedEof.into())
        }
    }
}

/// Hashes a known number of bytes. It refuses more, so a file that unpacks without end costs little.
struct Digest {
    hasher: Box<Xxh3Default>,
    left: u64,
}

impl Digest {
    fn of(len: u64) -> Self {
        Digest { hasher: Box::default(), left: len }
    }
}

impl Write for Digest {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.left = self.left.checked_sub(bytes.len() as u64).ok_or(ErrorKind::FileTooLarge)?;
        self.hasher.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
