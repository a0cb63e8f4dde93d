//! The form of a node's files: a line for each record, with a checksum and then JSON.

use lapio::fs;
use lapio::testing::sometimes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::io::{self, ErrorKind};
use std::path::Path;
use xxhash_rust::xxh3::xxh3_64;

fn checksum(json: &[u8]) -> String {
    format!("{:016x} ", xxh3_64(json))
}

pub fn encode(records: impl IntoIterator<Item: Serialize>) -> Vec<u8> {
    let mut lines = Vec::new();
    for record in records {
        let json = serde_json::to_vec(&record).expect("every record is plain data");
        lines.extend([checksum(&json).as_bytes(), &json, b"\n"].concat());
    }
    lines
}

/// The records of a file, or none if it is missing. Write them again before acting on them: what a
/// failed sync did not save can still be read, but no later sync saves it.
pub async fn read<T: DeserializeOwned>(path: &Path) -> io::Result<Vec<T>> {
    let bytes = match fs::read(path).await {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        bytes => bytes?,
    };
    // A crash leaves zeros or the file's end where an unsynced write was lost. Nothing from that
    // line on was synced, since a sync covers all earlier writes.
    let is_whole = |line: &&[u8]| line.ends_with(b"\n") && !line.contains(&0);
    let lines = Vec::from_iter(bytes.split_inclusive(|&byte| byte == b'\n').take_while(is_whole));
    sometimes("a node recovers from a torn write", lines.concat().len() < bytes.len());
    let decode = |(line, number): (&[u8], usize)| match line.trim_ascii_end().split_at_checked(17) {
        Some((sum, json)) if sum == checksum(json).as_bytes() => Ok(serde_json::from_slice(json)?),
        _ => {
            let message = format!("line {number} of {} is damaged", path.display());
            Err(io::Error::new(ErrorKind::InvalidData, message))
        }
    };
    lines.into_iter().zip(1..).map(decode).collect()
}
