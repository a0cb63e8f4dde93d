//! Peers, data and small waits that the cases share.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::path::PathBuf;
use std::pin::Pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::{Duration, Instant};

use lapio::fs::{File, OpenOptions};
use lapio::net::{TcpListener, TcpStream};
use lapio::time;

use crate::harness::WATCHDOG;

pub const LOOPBACK: &str = "127.0.0.1:0";
pub const MILLISECOND: Duration = Duration::from_millis(1);
/// Long enough for a thing that must not happen to have its chance.
pub const MOMENT: Duration = Duration::from_millis(10);
/// Longer than the watchdog.
pub const NEVER: Duration = Duration::from_secs(3600);
/// A send of this size on a narrow stream cannot finish until the peer reads.
pub const LARGE: usize = 2 << 20;

const NARROW_BUFFER: usize = 96 << 10;
const PATIENCE: Duration = Duration::from_secs(WATCHDOG.as_secs() / 2);

pub async fn pair() -> io::Result<(TcpStream, TcpStream)> {
    pair_on(&TcpListener::bind(LOOPBACK)?).await
}

pub async fn pair_on(listener: &TcpListener) -> io::Result<(TcpStream, TcpStream)> {
    let (connect, accept) = (TcpStream::connect(listener.local_addr()?), listener.accept());
    let (near, far) = (connect.await?, accept.await?.0);
    near.set_nodelay(true)?;
    far.set_nodelay(true)?;
    Ok((near, far))
}

/// A pair whose socket buffers hold much less than `LARGE`.
pub async fn narrow_pair() -> io::Result<(TcpStream, TcpStream)> {
    let (near, far) = pair().await?;
    for stream in [&near, &far] {
        stream.set_send_buffer_size(NARROW_BUFFER)?;
        stream.set_recv_buffer_size(NARROW_BUFFER)?;
    }
    Ok((near, far))
}

/// A narrow stream whose peer works without a turn of the loop.
pub async fn std_pair() -> io::Result<(TcpStream, std::net::TcpStream)> {
    let listener = std::net::TcpListener::bind(LOOPBACK)?;
    socket2::SockRef::from(&listener).set_recv_buffer_size(NARROW_BUFFER)?;
    let stream = TcpStream::connect(listener.local_addr()?).await?;
    let (peer, _) = listener.accept()?;
    stream.set_send_buffer_size(NARROW_BUFFER)?;
    stream.set_nodelay(true)?;
    peer.set_nodelay(true)?;
    peer.set_read_timeout(Some(PATIENCE))?;
    Ok((stream, peer))
}

pub async fn recv_to_end(stream: &TcpStream) -> io::Result<Vec<u8>> {
    let mut all = Vec::new();
    loop {
        match &*stream.recv().await? {
            [] => return Ok(all),
            bytes => all.extend_from_slice(bytes),
        }
    }
}

pub fn read_to_end(mut peer: impl io::Read) -> io::Result<Vec<u8>> {
    let mut all = Vec::new();
    peer.read_to_end(&mut all).map(|_| all)
}

pub fn expect(peer: &mut std::net::TcpStream, expected: &[u8]) -> io::Result<()> {
    let mut got = vec![0; expected.len()];
    io::Read::read_exact(peer, &mut got)?;
    assert_bytes(&got, expected);
    Ok(())
}

#[track_caller]
pub fn expect_silence(peer: &std::net::TcpStream) {
    std::thread::sleep(MOMENT);
    peer.set_nonblocking(true).unwrap();
    assert_eq!(error_kind(peer.peek(&mut [0])), io::ErrorKind::WouldBlock);
    peer.set_nonblocking(false).unwrap();
}

/// `defer` with another task ready, without which it would hold nothing.
pub fn defer_on_a_busy_loop<R>(calls: impl FnOnce() -> R) -> R {
    drop(lapio::spawn(async {}));
    lapio::defer(calls)
}

/// Uses a connection, a timer and a file, to show that the loop works.
pub async fn exercise_the_loop() -> io::Result<()> {
    let (near, far) = pair().await?;
    let echo = far.recv_exact(4);
    time::sleep(MILLISECOND).await;
    near.send("ping").await?;
    assert_bytes(&echo.await?, b"ping");

    let folder = Folder::new();
    let file = folder.file("data", b"pong").await?;
    file.sync_all().await?;
    assert_bytes(&file.read_at(0, 100).await?, b"pong");
    near.send_file(&file, 0, 4).await?;
    assert_bytes(&far.recv_exact(4).await?, b"pong");
    file.close().await
}

pub async fn connect_by_name() -> io::Result<()> {
    let listener = std::net::TcpListener::bind("localhost:0")?;
    let address = listener.local_addr()?;
    let stream = TcpStream::connect(format!("localhost:{}", address.port()).as_str()).await?;
    assert_eq!(stream.peer_addr()?, address);
    Ok(())
}

/// A folder that is deleted when dropped.
pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn new() -> Folder {
        Folder(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// A new file holding `content`, open for reading and writing.
    pub async fn file(&self, name: &str, content: &[u8]) -> io::Result<File> {
        let file = OpenOptions::new()
            .read(true)
            .write(true)
            .create_new(true)
            .open(self.path(name))
            .await?;
        file.write_at(0, content.to_vec()).await?;
        Ok(file)
    }

    pub async fn read(&self, name: &str) -> io::Result<lapio::Buf> {
        let file = File::open(self.path(name)).await?;
        file.read_at(0, file.opened_metadata().len() as usize + 1).await
    }
}

/// SplitMix64: the same numbers on every run.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
        (mixed ^ (mixed >> 31)) % limit
    }
}

/// Bytes that differ by seed and repeat with a prime period, so that a lost, doubled or moved block shows.
pub fn pattern(seed: u64, len: usize) -> Vec<u8> {
    const PERIOD: usize = 4099;
    let mut random = Random(seed);
    let tile: Vec<u8> = (0..len.min(PERIOD)).map(|_| random.below(256) as u8).collect();
    let mut bytes = tile.repeat(len.div_ceil(PERIOD));
    bytes.truncate(len);
    bytes
}

/// `assert_eq!` that does not print megabytes.
#[track_caller]
pub fn assert_bytes(got: &[u8], expected: &[u8]) {
    if got != expected {
        let at = got.iter().zip(expected).take_while(|(a, b)| a == b).count();
        let show = |bytes: &[u8]| {
            format!(
                "{} bytes, \"{}\"",
                bytes.len(),
                bytes[at..bytes.len().min(at + 16)].escape_ascii()
            )
        };
        panic!("the bytes differ from offset {at}: got {}, expected {}", show(got), show(expected));
    }
}

#[track_caller]
pub fn error_kind<T>(result: io::Result<T>) -> io::ErrorKind {
    match result {
        Ok(_) => panic!("expected an error"),
        Err(error) => error.kind(),
    }
}

/// Polls `future` once, on behalf of the current task.
pub async fn poll_once<F: Future + Unpin>(future: &mut F) -> Poll<F::Output> {
    poll_fn(|context| Poll::Ready(Pin::new(&mut *future).poll(context))).await
}

/// Whether `future` is still unfinished after a `MOMENT`.
pub async fn stays_pending<F: Future + Unpin>(future: &mut F) -> bool {
    time::timeout(MOMENT, future).await.is_err()
}

/// Turns the loop until `condition` holds.
pub async fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = time::now() + PATIENCE;
    while !condition() {
        assert!(time::now() < deadline, "never happened: {what}");
        time::sleep(MILLISECOND).await;
    }
}

/// Waits until `condition` holds without turning the loop, as a caller that computes does.
#[track_caller]
pub fn compute_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        std::thread::sleep(MILLISECOND);
    }
}

#[derive(Clone, Default)]
pub struct Flag(Rc<Cell<bool>>);

impl Flag {
    pub fn set(&self) {
        self.0.set(true);
    }

    pub fn is_set(&self) -> bool {
        self.0.get()
    }
}

/// Events in the order that they happened.
#[derive(Clone)]
pub struct Log<T>(Rc<RefCell<Vec<T>>>);

impl<T: Clone> Log<T> {
    pub fn new() -> Log<T> {
        Log(Rc::default())
    }

    pub fn push(&self, event: T) {
        self.0.borrow_mut().push(event);
    }

    pub fn events(&self) -> Vec<T> {
        self.0.borrow().clone()
    }
}

/// Runs its closure when dropped.
pub struct OnDrop<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}
