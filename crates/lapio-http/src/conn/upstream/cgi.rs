//! What an exchange with a FastCGI server has of its own: the variables, the records around the
//! response, and the care that its few workers need.
//!
//! A worker serves one connection until that closes, and other connections wait for it unseen. So
//! none is kept while a new one has had to wait, or that one might wait for ever.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use http::Version;
use lapio::{Buf, BufMut, time};
use smallvec::SmallVec;

use crate::buffers::join;
use crate::clients::address_text;
use crate::error::Warnings;
use crate::limits;
use crate::message::{LocalAddress, Request, Script};
use crate::proto::fastcgi::{self, Decoder, Output, Params, RequestId};

/// The new connections of all loops that have had no answer yet, oldest first.
static UNANSWERED: Mutex<BTreeSet<(Instant, u64)>> = Mutex::new(BTreeSet::new());

thread_local!(static WARNINGS: Warnings = Warnings::default());

pub struct Cgi {
    records: Decoder,
    unanswered: Option<Unanswered>,
}

struct Unanswered((Instant, u64));

impl Cgi {
    pub fn new(id: RequestId) -> Box<Self> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let ticket = (id == RequestId::FIRST).then(|| (time::now(), COUNT.fetch_add(1, Relaxed)));
        ticket.inspect(|&ticket| _ = unanswered().insert(ticket));
        Box::new(Cgi { records: Decoder::new(id), unanswered: ticket.map(Unanswered) })
    }

    /// The part of `received` that is the script's response. What it has for the log goes there.
    pub fn take_response(&mut self, mut received: Buf) -> Result<Buf, &'static str> {
        let mut response = Buf::new();
        self.unanswered = None;
        while let Some(output) = self.records.decode(&mut received)? {
            match output {
                Output::Stdout(bytes) => response = join(response, bytes),
                Output::Stderr(bytes) => WARNINGS.with(|warnings| {
                    let text = String::from_utf8_lossy(bytes.trim_ascii());
                    warnings.emit(format_args!("PHP says: {}", text.escape_debug()));
                }),
            }
        }
        Ok(response)
    }

    pub fn id(&self) -> RequestId {
        self.records.id()
    }

    pub fn has_begun(&self) -> bool {
        self.records.has_begun()
    }

    pub fn has_ended(&self) -> bool {
        self.records.has_ended()
    }

    pub fn may_be_kept(&self) -> bool {
        self.records.is_in_step()
            && unanswered()
                .first()
                .is_none_or(|(since, _)| time::now() < *since + limits::WORKER_HOLD)
    }
}

impl Drop for Unanswered {
    fn drop(&mut self) {
        unanswered().remove(&self.0);
    }
}

fn unanswered() -> MutexGuard<'static, BTreeSet<(Instant, u64)>> {
    UNANSWERED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The start of a request with a body of `len` bytes (RFC 3875, section 4.1), and that body if it is `whole`.
pub fn write_request(id: RequestId, request: &Request, len: u64, whole: Option<&Buf>) -> BufMut {
    let script: &Script = request.extensions.get().expect("only a script is passed to PHP");
    let (mut params, headers) = (Params::begin(id), &request.headers);
    let mut set = |name: &str, value: &[u8]| params.push(name.as_bytes(), value);
    // By now this header is the server's own, or a trusted proxy's.
    let is_encrypted = headers.get("x-forwarded-proto").is_some_and(|it| it.starts_with(b"https"));
    let host = headers.get("host").filter(|host| !host.is_empty()).unwrap_or(b"localhost");
    let (name, port) = match host.iter().rposition(|byte| !byte.is_ascii_digit()) {
        Some(colon) if host[colon] == b':' => (&host[..colon], &host[colon + 1..]),
        _ => (host, &b""[..]),
    };
    let usual_port = if is_encrypted { &b"443"[..] } else { b"80" };
    set("GATEWAY_INTERFACE", b"CGI/1.1");
    set("SERVER_SOFTWARE", b"lapio");
    set("SERVER_PROTOCOL", protocol(request.version).as_bytes());
    set("SERVER_NAME", name);
    set("SERVER_PORT", if port.is_empty() { usual_port } else { port });
    set("REMOTE_ADDR", &address_text(request.peer.ip().to_canonical()));
    set("REMOTE_PORT", itoa::Buffer::new().format(request.peer.port()).as_bytes());
    set("REQUEST_SCHEME", if is_encrypted { b"https" } else { b"http" });
    set("REQUEST_METHOD", request.method.as_str().as_bytes());
    set("REQUEST_URI", request.sent_target().as_bytes());
    set("QUERY_STRING", request.query().unwrap_or_default().as_bytes());
    set("DOCUMENT_ROOT", script.root.as_os_str().as_encoded_bytes());
    set("SCRIPT_FILENAME", script.file.as_os_str().as_encoded_bytes());
    set("SCRIPT_NAME", &script.name);
    // `php-cgi` refuses to run without it.
    set("REDIRECT_STATUS", b"200");
    if !script.path_info.is_empty() {
        set("PATH_INFO", &script.path_info);
    }
    if is_encrypted {
        set("HTTPS", b"on");
    }
    if len > 0 || !request.method.is_safe() {
        set("CONTENT_LENGTH", itoa::Buffer::new().format(len).as_bytes());
    }
    if let Some(local) = request.existing_connection_state::<LocalAddress>() {
        set("SERVER_ADDR", &address_text(local.0.ip().to_canonical()));
    }
    if let Some(user) = &request.user {
        set("REMOTE_USER", user.as_bytes());
        let scheme =
            headers.get("authorization").and_then(|it| it.split(|&byte| byte == b' ').next());
        scheme.into_iter().for_each(|scheme| set("AUTH_TYPE", scheme));
    }
    write_headers(request, &mut params);

    let mut out = params.finish();
    for part in whole.iter().flat_map(|body| body.chunks(fastcgi::RECORD_BYTES).chain([&b""[..]])) {
        out.extend_from_slice(&id.stdin_header(part.len()));
        out.extend_from_slice(part);
    }
    out
}

/// PHP gives `_` and `.` the same name as `-`, so a header with either could pass for one that the
/// server vouches for. Those are left out.
fn write_headers(request: &Request, params: &mut Params) {
    let is_plain =
        |name: &[u8]| name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'-');
    let mut fields = SmallVec::<[_; 32]>::new();
    request.headers.fields().filter(|it| is_plain(it.0)).for_each(|field| fields.push(field));
    let variable = |&byte: &u8| if byte == b'-' { b'_' } else { byte.to_ascii_uppercase() };
    // This only has to bring equal names together, and most differ in length.
    fields.sort_by(|(a, _), (b, _)| {
        a.len().cmp(&b.len()).then_with(|| a.iter().map(variable).cmp(b.iter().map(variable)))
    });
    let mut name = SmallVec::<[u8; 64]>::new();
    for lines in fields.chunk_by(|a, b| a.0.eq_ignore_ascii_case(b.0)) {
        let (header, first) = lines[0];
        let prefix = if header.eq_ignore_ascii_case(b"content-type") { "" } else { "HTTP_" };
        let separator = if header.eq_ignore_ascii_case(b"cookie") { "; " } else { ", " };
        name.clear();
        name.extend_from_slice(prefix.as_bytes());
        name.extend_from_slice(header);
        name.iter_mut().for_each(|byte| *byte = variable(byte));
        match lines {
            [_] => params.push(&name, first),
            _ => params.push(
                &name,
                &Vec::from_iter(lines.iter().map(|it| it.1)).join(separator.as_bytes()),
            ),
        }
    }
}

fn protocol(version: Version) -> &'static str {
    match version {
        Version::HTTP_10 => "HTTP/1.0",
        Version::HTTP_2 => "HTTP/2.0",
        Version::HTTP_3 => "HTTP/3.0",
        _ => "HTTP/1.1",
    }
}
