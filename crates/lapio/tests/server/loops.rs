use crate::{PATIENCE, on_every_backend};
use lapio::net::TcpStream;
use lapio::runtime::Builder;
use lapio::server::{Listening, Server, Service, Shutdown};
use std::cell::RefCell;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{self, SocketAddr};
use std::thread::{self, JoinHandle};
use std::time::Duration;

/// Greets with its loop's index, then echoes. `!` makes it panic, `~` marks the connection as one
/// to spare, and `*` asks for more than any socket buffer holds.
struct Greeter {
    index: usize,
    spare: std::rc::Rc<RefCell<Vec<TcpStream>>>,
}

impl Service for Greeter {
    fn serve(&self, stream: TcpStream, _: SocketAddr) -> impl Future<Output = ()> + 'static {
        drop(stream.send(vec![self.index as u8]));
        let spare = self.spare.clone();
        async move {
            while let Ok(byte) = stream.recv_exact(1).await {
                match byte[0] {
                    b'!' => panic!("asked to"),
                    b'~' => spare.borrow_mut().push(stream.clone()),
                    b'*' => return drop(stream.send(vec![b'*'; 48 << 20])),
                    _ => {}
                }
                drop(stream.send(byte));
            }
        }
    }

    fn make_room(&self) -> bool {
        self.spare.borrow_mut().pop().map(TcpStream::close).is_some()
    }

    fn refuse(&self, stream: TcpStream) {
        drop(stream.send("F"));
    }
}

struct Running {
    address: SocketAddr,
    listening: Listening,
    shutdown: Shutdown,
    thread: JoinHandle<io::Result<()>>,
}

impl Running {
    fn start(runtime: Builder, loops: usize, most: usize) -> Running {
        let shutdown = Shutdown::new();
        let server = Server::new().listen("127.0.0.1:0").unwrap().runtime(runtime);
        let server = server.loops(loops).max_connections(most).shutdown(shutdown.clone());
        let (address, listening) = (server.local_addrs()[0], server.listening());
        let thread = thread::spawn(|| server.run(|index| Greeter { index, spare: <_>::default() }));
        Running { address, listening, shutdown, thread }
    }

    /// A connection, and its greeting.
    fn connect(&self) -> (net::TcpStream, u8) {
        let mut client = net::TcpStream::connect(self.address).unwrap();
        client.set_read_timeout(Some(PATIENCE)).unwrap();
        let greeting = read_byte(&mut client).unwrap();
        (client, greeting)
    }

    fn stop(self, grace: Duration) {
        self.shutdown.trigger(grace);
        self.thread.join().unwrap().unwrap();
    }
}

fn read_byte(client: &mut net::TcpStream) -> io::Result<u8> {
    let mut byte = [0];
    client.read_exact(&mut byte).map(|()| byte[0])
}

fn ask(client: &mut net::TcpStream, byte: u8) -> io::Result<u8> {
    client.write_all(&[byte])?;
    read_byte(client)
}

#[test]
fn lasting_connections_are_spread_and_a_freed_loop_gets_the_next() {
    on_every_backend(|runtime| {
        let server = Running::start(runtime, 3, 100);
        let mut clients: Vec<_> = (0..6).map(|_| server.connect()).collect();
        assert_eq!(clients.iter().map(|client| client.1).collect::<Vec<_>>(), [0, 1, 2, 0, 1, 2]);
        // Once loop 2 has answered this, it has also dealt with the end of its other connection.
        assert!(ask(&mut clients[2].0, b'!').is_err());
        assert_eq!(ask(&mut clients[5].0, b'a').unwrap(), b'a');
        assert_eq!(server.connect().1, 2);
        server.stop(Duration::ZERO);
    });
}

#[test]
fn at_the_limit_any_loop_may_make_room_and_otherwise_it_refuses() {
    on_every_backend(|runtime| {
        let server = Running::start(runtime, 2, 2);
        let (mut first, mut second) = (server.connect().0, server.connect().0);
        assert_eq!(server.connect().1, b'F');
        assert_eq!(ask(&mut second, b'~').unwrap(), b'~');
        assert_eq!(server.connect().1, 1);
        assert_eq!(read_byte(&mut second).unwrap_err().kind(), ErrorKind::UnexpectedEof);
        assert_eq!(ask(&mut first, b'a').unwrap(), b'a');
        server.stop(Duration::ZERO);
    });
}

#[test]
fn a_panic_costs_one_connection_and_frees_its_place() {
    on_every_backend(|runtime| {
        let server = Running::start(runtime, 1, 1);
        assert!(ask(&mut server.connect().0, b'!').is_err());
        assert_eq!(server.connect().1, 0);
        server.stop(Duration::ZERO);
    });
}

#[test]
fn shutdown_stops_accepting_and_waits_for_open_connections() {
    on_every_backend(|runtime| {
        let server = Running::start(runtime, 2, 100);
        let mut clients = [server.connect().0, server.connect().0];
        server.shutdown.trigger(PATIENCE * 10);
        while net::TcpStream::connect(server.address).is_ok() {
            thread::sleep(Duration::from_millis(1));
        }
        for client in &mut clients {
            assert_eq!(ask(client, b'a').unwrap(), b'a');
        }
        assert!(!server.thread.is_finished());
        drop(clients);
        server.stop(Duration::ZERO);
    });
}

#[test]
fn the_deadline_ends_idle_connections_and_resets_unfinished_sends() {
    on_every_backend(|runtime| {
        let server = Running::start(runtime, 2, 100);
        let (mut idle, mut stalled) = (server.connect().0, server.connect().0);
        assert_eq!(ask(&mut stalled, b'*').unwrap(), b'*');
        server.stop(Duration::from_millis(20));
        assert_eq!(read_byte(&mut idle).unwrap_err().kind(), ErrorKind::UnexpectedEof);
        assert!(stalled.read_to_end(&mut Vec::new()).is_err(), "a cut reply must not end cleanly");
    });
}

#[test]
fn one_loop_serves_several_listeners_beside_other_tasks() {
    on_every_backend(|_| {
        let shutdown = Shutdown::new();
        let adopted = net::TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Server::new().listen("127.0.0.1:0").unwrap().listener(adopted);
        let addresses = server.local_addrs().to_vec();
        let tell_port = |stream: TcpStream, _| async move {
            drop(stream.send(stream.local_addr().unwrap().port().to_be_bytes().to_vec()));
        };
        lapio::run(async {
            let serving = lapio::spawn(server.shutdown(shutdown.clone()).serve(tell_port));
            for address in addresses {
                let client = TcpStream::connect(address).await.unwrap();
                assert_eq!(client.recv_exact(2).await.unwrap(), address.port().to_be_bytes());
            }
            shutdown.trigger(PATIENCE);
            serving.await.unwrap().unwrap();
        });
    });
}

#[test]
fn listeners_come_and_go_while_connections_stay() {
    on_every_backend(|runtime| {
        let mut server = Running::start(runtime, 2, 100);
        let ((mut first, _), listening) = (server.connect(), server.listening.clone());
        let added = net::TcpListener::bind("127.0.0.1:0").unwrap();
        let removed = std::mem::replace(&mut server.address, added.local_addr().unwrap());
        listening.remove(removed).unwrap();
        listening.add(added).unwrap();
        assert_eq!(ask(&mut server.connect().0, b'a').unwrap(), b'a');
        let deadline = std::time::Instant::now() + PATIENCE;
        while net::TcpStream::connect(removed).is_ok() {
            assert!(std::time::Instant::now() < deadline, "the port stays open");
            thread::sleep(Duration::from_millis(1));
        }
        assert_eq!(ask(&mut first, b'b').unwrap(), b'b');
        server.stop(Duration::ZERO);
        assert_eq!(listening.remove(removed).unwrap_err().kind(), ErrorKind::NotConnected);
    });
}

#[test]
fn a_server_with_no_listener_says_so() {
    let error = Server::new().run(|index| Greeter { index, spare: <_>::default() }).unwrap_err();
    assert!(error.to_string().contains("call `listen`"), "{error}");
}

#[test]
fn a_factory_that_panics_stops_the_other_loops() {
    let server = Server::new().listen("127.0.0.1:0").unwrap().loops(2);
    let factory = |index| {
        assert_eq!(index, 0, "the second loop fails");
        Greeter { index, spare: <_>::default() }
    };
    assert!(thread::spawn(move || server.run(factory)).join().is_err());
}

#[test]
fn connection_keeps_its_place_until_the_peer_has_what_was_sent() {
    on_every_backend(|runtime| {
        let server = Running::start(runtime, 1, 2);
        let (mut other, mut slow) = (server.connect().0, server.connect().0);
        assert_eq!(ask(&mut slow, b'*').unwrap(), b'*');
        // The loop has answered this after the other connection's task ended.
        assert_eq!(ask(&mut other, b'a').unwrap(), b'a');
        assert_eq!(server.connect().1, b'F');
        assert_eq!(io::copy(&mut slow, &mut io::sink()).unwrap(), (48 << 20) - 1);
        while server.connect().1 == b'F' {}
        server.stop(Duration::ZERO);
    });
}

#[test]
fn only_the_latest_refusals_may_linger() {
    struct Verbose;
    impl Service for Verbose {
        fn serve(&self, _: TcpStream, _: SocketAddr) -> impl Future<Output = ()> + 'static {
            std::future::pending()
        }

        fn refuse(&self, stream: TcpStream) {
            stream.set_linger(10 * PATIENCE);
            drop(stream.send(lapio::Buf::from(&VERBOSE[..])));
        }
    }
    static VERBOSE: [u8; 16 << 20] = [0; 16 << 20];
    on_every_backend(|_| {
        let server = Server::new().listen("127.0.0.1:0").unwrap().max_connections(0);
        let address = server.local_addrs()[0];
        lapio::run(async {
            lapio::spawn(server.serve(Verbose));
            let mut clients = Vec::new();
            for _ in 0..33 {
                let client = TcpStream::connect(address).await.unwrap();
                client.recv().await.unwrap();
                clients.push(client);
            }
            let rest = async |client: &TcpStream| {
                let mut len = 0;
                while let more @ 1.. = client.recv().await.map_or(0, |bytes| bytes.len()) {
                    len += more;
                }
                len
            };
            assert!(rest(&clients[0]).await < VERBOSE.len() / 2);
            assert!(rest(&clients[1]).await > VERBOSE.len() / 2);
            clients.iter().for_each(TcpStream::abort);
        });
    });
}

#[cfg(target_os = "linux")]
#[test]
fn pinned_loops_have_a_core_each_and_the_pool_keeps_them_all() {
    fn cores() -> Vec<usize> {
        let allowed = rustix::thread::sched_getaffinity(None).unwrap();
        (0..rustix::thread::CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect()
    }
    on_every_backend(|runtime| {
        let (all, shutdown, (sender, seen)) =
            (cores(), Shutdown::new(), std::sync::mpsc::channel());
        let server = Server::new().listen("127.0.0.1:0").unwrap().runtime(runtime);
        let server = server.loops(3).pin_loops(true).shutdown(shutdown.clone());
        let running = thread::spawn(move || {
            server.run(|index| {
                let (sender, own) = (sender.clone(), cores());
                lapio::spawn_blocking(move || sender.send((index, own, cores())));
                Greeter { index, spare: Default::default() }
            })
        });
        for _ in 0..3 {
            let (index, own, pools) = seen.recv_timeout(PATIENCE).unwrap();
            assert_eq!((own, &pools), (vec![all[index % all.len()]], &all));
        }
        shutdown.trigger(Duration::ZERO);
        running.join().unwrap().unwrap();
    });
}

#[test]
fn lingering_connection_that_gave_up_its_place_does_not_give_it_again() {
    on_every_backend(|runtime| {
        let server = Running::start(runtime, 1, 1);
        let mut idle = server.connect().0;
        assert_eq!(ask(&mut idle, b'~').unwrap(), b'~');
        let mut busy = server.connect().0;
        assert_eq!(ask(&mut busy, b'a').unwrap(), b'a');
        assert_eq!(server.connect().1, b'F');
        server.stop(Duration::ZERO);
    });
}

/// Its work beside the connections outlasts the start of a shutdown, and reports its end.
struct Busy(Shutdown, Duration, std::sync::mpsc::Sender<()>);

impl Service for Busy {
    fn serve(&self, _: TcpStream, _: SocketAddr) -> impl Future<Output = ()> + 'static {
        std::future::ready(())
    }

    fn run_beside(&self) -> impl Future<Output = ()> + 'static {
        let (shutdown, extra, finished) = (self.0.clone(), self.1, self.2.clone());
        async move {
            shutdown.triggered().await;
            lapio::time::sleep(extra).await;
            finished.send(()).unwrap();
        }
    }
}

#[test]
fn shutdown_waits_for_the_work_beside_the_connections_until_its_deadline() {
    on_every_backend(|runtime| {
        let short = Duration::from_millis(20);
        for (extra, grace, expected) in [(short, PATIENCE, 2), (PATIENCE * 100, short, 0)] {
            let server = Server::new().listen("127.0.0.1:0").unwrap().runtime(runtime.clone());
            let (server, (report, finished)) = (server.loops(2), std::sync::mpsc::channel());
            let shutdown = server.shutdown_token();
            shutdown.trigger(grace);
            server.run(|_| Busy(shutdown.clone(), extra, report.clone())).unwrap();
            assert_eq!(finished.try_iter().count(), expected);
        }
    });
}
