//! The echo server in each style, and the page that shows them.

use crate::harness::Case;
use crate::support::LOOPBACK;
use crate::{Running, example};
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::path::Path;
use std::{fs, thread};

const STYLES: [&str; 3] = ["echo_overlapped", "echo_proactor", "echo_reactor"];

pub fn cases() -> Vec<Case> {
    vec![
        Case::plain(each_style_echoes_more_than_its_buffers_hold),
        Case::plain(the_patterns_page_shows_the_examples_as_they_are),
    ]
}

fn each_style_echoes_more_than_its_buffers_hold() -> io::Result<()> {
    let message: Vec<u8> = (0..2u32 << 20).flat_map(u32::to_le_bytes).collect();
    for style in STYLES {
        let mut server = Running::start(example(style).arg(LOOPBACK));
        let address = server.line("listening on ").unwrap();
        let _silent_neighbour = TcpStream::connect(&address)?;
        let (client, mut echoed) = (TcpStream::connect(&address)?, Vec::new());
        thread::scope(|scope| {
            scope.spawn(|| {
                (&client).write_all(&message).unwrap();
                client.shutdown(Shutdown::Write).unwrap();
            });
            (&client).read_to_end(&mut echoed)
        })?;
        assert!(echoed == message, "{style} echoed {} of {} bytes", echoed.len(), message.len());
    }
    Ok(())
}

fn the_patterns_page_shows_the_examples_as_they_are() -> io::Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let page = fs::read_to_string(root.join("../../docs/patterns.md"))?;
    for style in STYLES {
        let source = fs::read_to_string(root.join(format!("examples/{style}.rs")))?;
        let code = &source[source.find("use ").unwrap()..];
        assert!(page.contains(&format!("examples/{style}.rs)")), "no link to {style}");
        let is_shown = style == "echo_overlapped";
        assert_eq!(page.contains(code), is_shown, "docs/patterns.md against examples/{style}.rs");
    }
    Ok(())
}
