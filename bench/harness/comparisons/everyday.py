"""The runtime against tokio on everyday works, on io_uring and on epoll. bench/breadth has the works."""

import contextlib
import json
import os
import select
import subprocess
from collections.abc import Iterator
from functools import partial

from ..model import Comparison, Goal, Metric, Resident, Sample, Section, Turn
from ..processes import PATIENCE_SECONDS, Failure, program, started
from ..workspace import Workspace

COST = Metric("ns", "CPU for each unit, ns")
# Containers get epoll, so no work should lose there.
LEAST_ON_EPOLL = 0.95


@contextlib.contextmanager
def side(name: str, which: str, backend: str, work: Workspace) -> Iterator[Turn]:
    settings = [f"LAPIO_BACKEND={backend}", f"TMPDIR={work.folder}"]
    command = ["env", *settings, program("breadth"), name, "--only", which, "--on-demand"]
    with started(command, subprocess.PIPE, subprocess.PIPE) as process:

        def turn() -> Sample:
            assert process.stdin and process.stdout
            os.write(process.stdin.fileno(), b"\n")
            is_answered = select.select([process.stdout], [], [], PATIENCE_SECONDS)[0]
            if not (line := is_answered and process.stdout.readline()):
                raise Failure(f"{name} gave no figure")
            return dict(json.loads(line))

        yield turn


def timed(name: str, title: str, target: float | None = 1.0, floor: bool = False, slow: bool = False) -> Comparison:
    sides = {"lapio": ("lapio", "io_uring"), "on epoll": ("lapio", "epoll"), "tokio": ("tokio", "epoll")}
    sides |= {"floor": ("floor", "io_uring")} if floor else {}
    contestants = {label: Resident(partial(side, name, *each)) for label, each in sides.items()}
    least = target and min(target, LEAST_ON_EPOLL)
    on_epoll = Goal(COST, least, against=["tokio"], label="on epoll", subject="on epoll")
    goals = [Goal(COST, target, against=["tokio"]), on_epoll]
    return Comparison(f"rt-{name}", title, contestants, ["breadth"], goals, turn_slices=8 if slow else 4)


EVERYDAY = Section(
    "everyday",
    [COST],
    [
        timed("echo", "Echo of 1 KiB, 64 connections", floor=True),
        timed("unix-echo", "Echo on Unix sockets", floor=True),
        timed("tls-echo", "Echo over TLS"),
        timed("ping-pong", "Echo, one connection", floor=True),
        timed("ping-pong-wall", "Echo, one connection: elapsed time", floor=True),
        timed("tcp-bulk-send", "Sending 64 KiB", floor=True),
        timed("tcp-bulk-recv", "Receiving 64 KiB", 1.05, floor=True),
        timed("tls-bulk-send", "Sending 64 KiB over TLS", 1.35, floor=True),
        timed("tls-bulk-recv", "Receiving 64 KiB over TLS", 1.35, floor=True),
        timed("lines-reader", "Reading a line"),
        timed("relay-call", "Relaying 64 KiB", 2.0, floor=True),
        timed("pipelined-coalesce", "A pipelined reply, coalesced"),
        timed("pipelined-batch", "A pipelined reply, in a batch"),
        timed("fan-out", "A send to each of 500 sockets", 1.1, floor=True),
        timed("connect-and-close", "Connecting and closing", floor=True),
        timed("udp-echo-many", "Echo of a datagram", 1.2),
        timed("udp-send", "Sending a datagram", 3.0, floor=True),
        timed("channel", "A message between tasks"),
        timed("yield", "A yield"),
        timed("timers", "A sleep, among 100,000", slow=True),
        timed("timers-reset", "Putting off a timer"),
        timed("cross-thread", "A call to another loop"),
        timed("cross-thread-64", "A call to another loop, 64 tasks", 1.2),
        timed("spawn-blocking", "A blocking call"),
        timed("spawn-blocking-64", "A blocking call, 64 tasks"),
        timed("child", "Running a child", 0.85, floor=True),
        timed("wal", "A durable record, 64 tasks", 10.0, floor=True),
        timed("wal-wall", "A durable record: elapsed time", 5.0, floor=True),
        timed("append", "Appending a record", floor=True),
        timed("append-buffered", "Appending, 1,000 to a wait", 1.3, floor=True),
        timed("copy-tree", "Copying a file of a tree", 1.2, floor=True, slow=True),
        timed("walk", "Looking at a file of a tree", floor=True, slow=True),
    ],
    has_mean=True,
    title="Everyday works",
    notes="""Each runtime has one thread, and its pool. A figure is the CPU of the whole process, less that of the peers
        on the other core. The floor is the same work with no runtime. lapio uses its calls for frames, relays and
        datagrams in bulk where they apply, and `more-works` has the same works without them.
        [`breadth`](breadth/src/works) has the code of both sides.""",
    topic="runtime",
)
MORE = Section(
    "more-works",
    [COST],
    [
        timed("rpc", "A call with a timeout, 64 clients"),
        timed("short-request", "A connection with one request"),
        timed("frames-100", "Reading a frame of 100 bytes"),
        timed("frames-20k", "Reading a frame of 20 kB"),
        timed("frames-1m", "Reading a frame of 1 MB"),
        timed("frames-8m", "Reading a frame of 8 MB"),
        timed("unix-bulk-recv", "Receiving 64 KiB on a Unix socket"),
        timed("pipe-bulk-recv", "Receiving 64 KiB from a pipe"),
        timed("relay", "Relaying 64 KiB by `recv` and `send`", 1.2),
        timed("lines", "Reading a line by `recv_until`", 0.3),
        timed("pipelined", "A pipelined reply, sent at the call", None),
        timed("udp-echo", "Echo of a datagram, a call for each", 1.2, floor=True),
        timed("udp-flow", "A datagram of a bulk flow", 10.0),
        timed("udp-flow-quinn", "A datagram of a bulk flow, tokio with quinn-udp"),
        timed("spawn-join", "Spawning and joining"),
        timed("timeout", "Setting and dropping a timeout"),
        timed("actor", "A task that asks an actor"),
        timed("intervals", "A tick, among 1,000 intervals"),
        timed("read-small", "Reading a small file"),
        timed("stat", "A file's metadata"),
        timed("create-small", "Creating, writing and closing"),
        timed("replace-small", "Replacing a file durably"),
        timed("read-random", "Reading 4 KiB at random", floor=True),
        timed("read-large", "Reading 64 KiB in order"),
        timed("write-large", "Writing 64 KiB in order"),
    ],
    title="More works",
    notes="""Measured in the same way. Files are in the page cache.""",
    topic="runtime",
)
