//! The logging server on the Reactor.

use crate::harness::Case;
use crate::support::LOOPBACK;
use crate::{Running, example};
use std::io::{self, Write};
use std::net::TcpStream;

pub fn cases() -> Vec<Case> {
    vec![Case::plain(half_a_line_holds_up_no_other_sender)]
}

fn half_a_line_holds_up_no_other_sender() -> io::Result<()> {
    let mut server = Running::start(example("logging_server").arg(LOOPBACK));
    let address = server.line("listening on ").unwrap();
    let (mut slow, mut quick) = (TcpStream::connect(&address)?, TcpStream::connect(&address)?);
    slow.write_all(b"hal")?;
    quick.write_all(b"whole\n")?;
    assert_eq!(server.line(&quick.local_addr()?.to_string()).unwrap(), r#""whole""#);
    let name = slow.local_addr()?.to_string();
    slow.write_all(b"ves")?;
    drop(slow);
    assert_eq!(server.line(&name).unwrap(), r#""halves""#);
    Ok(())
}
