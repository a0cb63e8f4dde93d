//! The three compressors, behind one interface.

use std::cell::{Cell, RefCell};
use std::io::{self, Write};
use std::mem;

use flate2::Compression;
use libdeflater::{CompressionLvl, Compressor};

use super::Effort;

const QUICK_ZSTD: i32 = 3;
const QUICK_GZIP: u32 = 2;

thread_local! {
    /// For a short input, setting a compressor up costs more than using it.
    static ZSTD: Cell<Option<zstd::bulk::Compressor<'static>>> = const { Cell::new(None) };
    /// libdeflate cannot stream, but gives less than `QUICK_GZIP` does, in less time.
    static GZIP: RefCell<Compressor> =
        Compressor::new(CompressionLvl::new(1).expect("it is a level")).into();
}

pub enum Encoder {
    Brotli(Box<brotli::CompressorWriter<Vec<u8>>>),
    Zstd(zstd::Encoder<'static, Vec<u8>>),
    Gzip(flate2::write::GzEncoder<Vec<u8>>),
}

/// Compresses all of an input quickly, with the thread's own compressor. Brotli has none, and gives `None`.
pub fn compress_whole(encoding: &str, input: &[u8]) -> Option<Vec<u8>> {
    let mut output = match encoding {
        "zstd" => {
            let mut zstd = ZSTD.take().or_else(|| zstd::bulk::Compressor::new(QUICK_ZSTD).ok())?;
            let output = zstd.compress(input).ok();
            ZSTD.set(Some(zstd));
            output?
        }
        "gzip" => GZIP.with_borrow_mut(|gzip| {
            let mut output = vec![0; gzip.gzip_compress_bound(input.len())];
            let len = gzip.gzip_compress(input, &mut output).ok()?;
            output.truncate(len);
            Some(output)
        })?,
        _ => return None,
    };
    // It had room for an input that does not shrink, which a slow client would keep.
    output.shrink_to_fit();
    Some(output)
}

impl Encoder {
    /// `len` is that of the whole input, if it is known, and keeps a small one's tables small.
    pub fn new(encoding: &str, effort: Effort, len: Option<u64>) -> io::Result<Self> {
        // The windows are powers of two. A browser may refuse zstd's above 8 MiB (RFC 9659).
        let (brotli, zstd, gzip, window) = match effort {
            Effort::Quick => (4, QUICK_ZSTD, QUICK_GZIP, 18),
            Effort::Moderate => (6, 9, 6, 22),
            Effort::Thorough => (9, 15, 9, 22),
        };
        let window = len.map_or(window, |len| (len.max(1).ilog2() + 1).clamp(10, window));
        Ok(match encoding {
            "br" => {
                let encoder = brotli::CompressorWriter::new(Vec::new(), 0, brotli, window);
                Encoder::Brotli(encoder.into())
            }
            "zstd" => {
                let mut encoder = zstd::Encoder::new(Vec::new(), zstd)?;
                encoder.window_log(window)?;
                encoder.set_pledged_src_size(len)?;
                Encoder::Zstd(encoder)
            }
            "gzip" => {
                let level = Compression::new(gzip);
                Encoder::Gzip(flate2::write::GzEncoder::new(Vec::new(), level))
            }
            _ => return Err(io::ErrorKind::Unsupported.into()),
        })
    }

    /// Gives enough for a client to decode all of the input so far.
    pub fn push(&mut self, input: &[u8]) -> io::Result<Vec<u8>> {
        self.writer().write_all(input)?;
        self.writer().flush()?;
        Ok(mem::take(match self {
            Encoder::Brotli(encoder) => encoder.get_mut(),
            Encoder::Zstd(encoder) => encoder.get_mut(),
            Encoder::Gzip(encoder) => encoder.get_mut(),
        }))
    }

    /// Gives the rest of the output.
    pub fn finish(mut self, last_input: &[u8]) -> io::Result<Vec<u8>> {
        self.writer().write_all(last_input)?;
        match self {
            Encoder::Brotli(encoder) => Ok(encoder.into_inner()),
            Encoder::Zstd(encoder) => encoder.finish(),
            Encoder::Gzip(encoder) => encoder.finish(),
        }
    }

    fn writer(&mut self) -> &mut dyn Write {
        match self {
            Encoder::Brotli(encoder) => encoder,
            Encoder::Zstd(encoder) => encoder,
            Encoder::Gzip(encoder) => encoder,
        }
    }
}
