//! One host's view of the world, as the backend of its loop.

use super::simulation::{BOOTING, number_from_environment};
use super::trace::{excerpt_of, note};
use super::world::{HostId, World};
use super::{Faults, Plan, Random, Tracer};
use crate::buf::BufMut;
use crate::proactor::backend::{Backend, Completions};
use crate::proactor::{Handle, Outcome, Request};
use crate::slots::Key;
use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Waker;
use std::time::{Duration, Instant, SystemTime};

pub(super) struct Sim {
    pub world: Rc<RefCell<World>>,
    pub host: HostId,
    /// The world has no other loop, so this one moves the clock itself.
    pub is_alone: bool,
}

/// The backend of the host that is booting, or else of the only host of a new world, where nothing
/// fails and the disk starts as a copy of the real one.
pub(in crate::proactor) fn open() -> io::Result<Box<dyn Backend>> {
    if let Some(sim) = BOOTING.take() {
        return Ok(Box::new(sim));
    }
    let seed = number_from_environment("LAPIO_SEED")?;
    let tracer = seed.map(|_| Arc::new(|line: &str| eprintln!("{line}")) as Tracer);
    let plan = Plan { seed: seed.unwrap_or(0), ..Plan::default() };
    let mut world = World::new(plan, Faults::NONE, tracer);
    let host = world.add_host("main");
    world.hosts[host].disk.mirror_real_files()?;
    Ok(Box::new(Sim { world: Rc::new(RefCell::new(world)), host, is_alone: true }))
}

impl Sim {
    fn with<R>(&self, action: impl FnOnce(&mut World, HostId) -> R) -> R {
        let mut world = self.world.borrow_mut();
        world.settle();
        action(&mut world, self.host)
    }

    /// The destructors of a crashed host's tasks still run, and must reach nothing.
    fn powered<R>(&self, action: impl FnOnce(&mut World, HostId) -> R) -> io::Result<R> {
        self.with(|world, host| match world.hosts[host].is_up {
            true => Ok(action(world, host)),
            false => Err(io::Error::other("the host has crashed")),
        })
    }
}

impl Backend for Sim {
    fn attempt(&mut self, request: &mut Request) -> Option<io::Result<Outcome>> {
        self.powered(|world, host| world.attempt(host, request)).unwrap_or_else(|e| Some(Err(e)))
    }

    fn try_send(&mut self, to: &Handle, pieces: &[IoSlice<'_>], _: bool) -> io::Result<usize> {
        self.powered(|world, host| {
            let socket = world.socket_of(to)?;
            let result = world.send(socket, pieces).map(Outcome::Count);
            if world.tracer.is_some() && !super::requests::would_block(&result) {
                let summary = match result {
                    Ok(Outcome::Count(sent)) => excerpt_of(pieces, sent),
                    _ => world.summarize(&result),
                };
                note!(world, host, "send {}: {summary}", world.name_socket(socket));
            }
            result.map(|sent| if let Outcome::Count(count) = sent { count } else { 0 })
        })?
    }

    fn try_recv(&mut self, from: &Handle, buffer: &mut BufMut, len: usize) -> io::Result<usize> {
        self.powered(|world, host| {
            let (socket, before) = (world.socket_of(from)?, buffer.len());
            let data = world.recv(socket, len).inspect(|data| buffer.extend_from_slice(data));
            let result = data.map(Outcome::Data);
            if world.tracer.is_some() && !super::requests::would_block(&result) {
                let (peer, result) = (world.name_socket(socket), world.summarize(&result));
                note!(world, host, "recv {peer}: {result}");
            }
            result.map(|_| buffer.len() - before)
        })?
    }

    /// It takes only some, as a kernel may.
    fn try_send_datagrams(
        &mut self,
        socket: &Handle,
        segments: &[crate::proactor::Segment<'_>],
    ) -> io::Result<usize> {
        let (data, envelope) =
            (crate::buf::Buf::copy_from_slice(segments[0].0), segments[0].1.clone());
        let datagram = Box::new(crate::proactor::Datagram { data, envelope, segment_size: 0 });
        let sent = self.attempt(&mut Request::SendTo { socket: socket.clone(), datagram });
        sent.unwrap_or(Err(io::ErrorKind::WouldBlock.into())).map(|_| 1)
    }

    fn start(&mut self, key: Key, request: Request, _: &mut Completions) {
        self.with(|world, host| world.start(host, key, request));
    }

    fn submit(&mut self) {
        // `start` has already put every request under way.
    }

    fn cancel(&mut self, key: Key, _: &mut Completions) {
        self.with(|world, host| world.cancel(host, key));
    }

    fn release(&mut self, _: &Handle, cancelled: &[Key], _: &mut Completions) {
        self.with(|world, host| {
            for &key in cancelled {
                if let Some(&mut id) = world.hosts[host].requests.get_mut(key) {
                    world.cancel_now(id);
                }
            }
        });
    }

    /// Among several hosts it never waits. If it would have, the rest of the turn has nothing to
    /// do, and the loop gets no other until there is something. If not, tasks are about to run, and
    /// only the next turn can tell how long the loop may rest.
    fn wait(&mut self, timeout: Option<Duration>, done: &mut Completions) -> io::Result<()> {
        let is_stuck = self.with(|world, id| {
            let host = &mut world.hosts[id];
            let has_news = host.woken.0.swap(false, Ordering::AcqRel) || !host.completed.is_empty();
            let rest = if has_news { Some(Duration::ZERO) } else { timeout };
            host.next_turn =
                rest.and_then(|rest| world.now.checked_add(host.clock.true_span(rest)));
            let is_stuck = self.is_alone && world.next_host().is_none();
            let completed = &mut world.hosts[id].completed;
            world.random.shuffle(completed.make_contiguous());
            done.append(completed);
            is_stuck
        });
        if is_stuck {
            let report = self
                .with(|world, _| format!("seed {}: {}", world.strikes.plan.seed, world.deadlock()));
            panic!("{report}");
        }
        Ok(())
    }

    fn waker(&self) -> Waker {
        self.world.borrow().hosts[self.host].woken.clone().into()
    }

    fn look_up(&mut self, name: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
        self.world.borrow().look_up(name, port)
    }

    fn now(&self) -> Instant {
        self.world.borrow().clocks(self.host).0
    }

    fn system_time(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + self.world.borrow().clocks(self.host).1
    }

    fn task_order(&mut self) -> Option<Random> {
        Some(self.world.borrow_mut().random.split())
    }
}
