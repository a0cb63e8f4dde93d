//! Stands between the server and Pebble, to do what Pebble cannot: fail on cue, insist on a contact,
//! and suggest when to renew.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::{fs, thread};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use lapio::tls::rustls::{ClientConnection, ServerConnection, StreamOwned};
use lapio::tls::{Identity, Trust, server_config};
use serde_json::{Value, json};

use super::{DIRECTORY, Scene};

#[derive(Default)]
pub struct Script {
    /// Requests whose path starts with this get a 503, so many times.
    pub outage: (&'static str, usize),
    /// Whether such a request reaches Pebble all the same.
    pub loses_only_the_answer: bool,
    pub requires_contact: bool,
    /// If this is set, the first certificate that is asked about should have been renewed long ago.
    pub recalls_first: bool,
    pub refuses_replacing: bool,
    /// Each request's path and payload.
    pub heard: Vec<(String, Value)>,
}

pub struct Gateway(Arc<Mutex<Script>>);

/// The head's lines, and the body.
type Message = (Vec<String>, Vec<u8>);

impl Gateway {
    /// It takes the authority's usual port, so Pebble must be on `behind`.
    pub fn start(scene: &Scene, behind: u16, script: Script) -> Gateway {
        let [pem, key] =
            ["pebble.pem", "pebble.key"].map(|it| fs::read(scene.site.beside(it)).unwrap());
        let server =
            Arc::new(server_config([Identity::from_pem(&pem, key).unwrap()], None).unwrap());
        let client = Arc::new(Trust::from_pem(pem).unwrap().client_config(None));
        let (own, address) = (scene.at(DIRECTORY), scene.address);
        let (listener, script) = (TcpListener::bind(&own).unwrap(), Arc::new(Mutex::new(script)));
        let pebble = move |request: &Message| {
            let session = ClientConnection::new(client.clone(), address.into()).unwrap();
            let mut stream = StreamOwned::new(session, TcpStream::connect((address, behind))?);
            write(&mut stream, request)?;
            read(stream, request.0[0].starts_with("HEAD"))
        };
        let gateway = Gateway(script.clone());
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let mut stream =
                    StreamOwned::new(ServerConnection::new(server.clone()).unwrap(), socket);
                // The server under test may be stopped at any moment.
                let _ = read(&mut stream, false)
                    .and_then(|request| script.lock().unwrap().answer(&request, &own, &pebble))
                    .and_then(|response| write(&mut stream, &response));
            }
        });
        gateway
    }

    pub fn script(&self) -> MutexGuard<'_, Script> {
        self.0.lock().unwrap()
    }

    /// The payloads of the requests whose path starts with `path`.
    pub fn heard(&self, path: &str) -> Vec<Value> {
        self.script()
            .heard
            .iter()
            .filter(|it| it.0.starts_with(path))
            .map(|it| it.1.clone())
            .collect()
    }
}

impl Script {
    fn answer(
        &mut self,
        request: &Message,
        own: &str,
        pebble: impl Fn(&Message) -> io::Result<Message>,
    ) -> io::Result<Message> {
        let path = request.0[0].split(' ').nth(1).unwrap();
        let signed: Value = serde_json::from_slice(&request.1).unwrap_or_default();
        let payload =
            BASE64_URL_SAFE_NO_PAD.decode(signed["payload"].as_str().unwrap_or("")).unwrap();
        let payload: Value = serde_json::from_slice(&payload).unwrap_or_default();
        self.heard.push((path.into(), payload.clone()));

        if self.outage.1 > 0 && path.starts_with(self.outage.0) {
            self.outage.1 -= 1;
            if self.loses_only_the_answer {
                pebble(request)?;
            }
            return Ok((vec!["HTTP/1.1 503 Service Unavailable".into()], vec![]));
        }
        let makes_account = path == "/sign-me-up" && payload["onlyReturnExisting"] != true;
        if self.requires_contact && makes_account && payload["contact"][0].is_null() {
            return Ok(problem("400 Bad Request", "invalidContact"));
        }
        if self.refuses_replacing && payload["replaces"].is_string() {
            return Ok(problem("409 Conflict", "alreadyReplaced"));
        }
        if path.starts_with("/when/") {
            let is_first =
                self.heard.iter().find(|it| it.0.starts_with("/when/")).unwrap().0 == path;
            let year = if is_first { 2001 } else { 2999 };
            let [start, end] = [1, 2].map(|day| format!("{year}-01-0{day}T00:00:00Z"));
            let mut info = json!({ "suggestedWindow": { "start": start, "end": end } });
            info["explanationURL"] = is_first.then_some("https://ca.test/\nincident").into();
            return Ok(with_json("200 OK", info));
        }
        let (head, mut body) = pebble(request)?;
        let mut add = |key: &str, value: Value| {
            let mut object: Value = serde_json::from_slice(&body).unwrap();
            object[key] = value;
            body = object.to_string().into();
        };
        match path {
            "/dir" if self.recalls_first => {
                add("renewalInfo", format!("https://{own}/when").into())
            }
            "/order-plz" => add("replaces", payload["replaces"].clone()),
            _ => {}
        }
        Ok((head, body))
    }
}

fn problem(status: &str, kind: &str) -> Message {
    with_json(status, json!({ "type": format!("urn:ietf:params:acme:error:{kind}") }))
}

fn with_json(status: &str, body: Value) -> Message {
    let head = vec![format!("HTTP/1.1 {status}"), "Content-Type: application/json".into()];
    (head, body.to_string().into())
}

/// Pebble answers a request of version 1.0 with no chunks, and then closes.
fn write(stream: &mut impl Write, (head, body): &Message) -> io::Result<()> {
    let head = head.join("\r\n").replacen("HTTP/1.1", "HTTP/1.0", 1);
    write!(stream, "{head}\r\nContent-Length: {}\r\n\r\n", body.len())?;
    stream.write_all(body).and_then(|()| stream.flush())
}

fn read(stream: impl Read, is_head_only: bool) -> io::Result<Message> {
    let mut reader = BufReader::new(stream);
    let lines = reader.by_ref().lines().take_while(|line| !matches!(line.as_deref(), Ok("")));
    let mut head = lines.collect::<io::Result<Vec<_>>>()?;
    let stated = head.extract_if(.., |it| it.to_lowercase().starts_with("content-length:")).last();
    let is_response = head.first().ok_or(io::ErrorKind::UnexpectedEof)?.starts_with("HTTP/");
    let len = match stated {
        _ if is_head_only => 0,
        Some(line) => line.split_once(':').unwrap().1.trim().parse().unwrap(),
        None if is_response => u64::MAX,
        None => 0,
    };
    let mut body = Vec::new();
    reader.take(len).read_to_end(&mut body)?;
    Ok((head, body))
}
