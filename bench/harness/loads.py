"""Loads that give a server one short slice of work at a time, and clients that check its bytes."""

import contextlib
import math
import random
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from .model import Sample, Turn
from .processes import ON_LOAD_CORE, PATIENCE_SECONDS, Command, Failure, Server, output, program, started
from .workspace import CIPHER, KEY_EXCHANGE

SLICE_SECONDS = 0.04
CURL = ["curl", "-q", "--silent", "--show-error", "--fail", "--noproxy", "*"]


@dataclass(frozen=True)
class Traffic:
    """Requests for files that are numbered from 0.bin on, at random."""

    files: int
    size: int  # of each body
    connections: int = 64
    keep_alive: bool = True
    tls: Path | None = None
    http2_streams: int = 0
    gzip: bool = False  # for 0.html

    def path(self, number: int) -> str:
        return f"{number}.{'html' if self.gzip else 'bin'}"

    def url(self, server: Server, number: int) -> str:
        return f"{'https' if self.tls else 'http'}://{server.address}/{self.path(number)}"


def check_bytes(server: Server, traffic: Traffic, root: Path, numbers: Sequence[int]) -> None:
    version = "2" if traffic.http2_streams else "1.1"
    options: list[object] = [f"--http{version}", "--write-out", "%{http_version}%header{content-encoding}"]
    options += ["--cacert", traffic.tls / "cert.pem"] if traffic.tls else []
    options += ["--compressed", "-H", "Accept-Encoding: gzip"] if traffic.gzip else []
    got = output([*CURL, *options, *(traffic.url(server, number) for number in numbers)])
    ending = version.encode() + b"gzip" * traffic.gzip
    if got != b"".join((root / traffic.path(number)).read_bytes() + ending for number in numbers):
        raise Failure("the server answered with the wrong bytes, or in the wrong protocol or encoding")


def cost_of(server: Server, load: Callable[[], int]) -> Turn:
    """`load` does one slice, and says how many requests were answered. What the server puts off until after its turn,
    such as closing or collecting garbage, counts in the next."""
    used = server.cpu_seconds()

    def turn() -> Sample:
        nonlocal used
        start = time.monotonic()
        replies = load()
        rate = replies / (time.monotonic() - start)
        before, used = used, server.cpu_seconds()
        return {"cpu_us": (used - before) * 1e6 / replies, "rate": rate}

    return turn


@contextlib.contextmanager
def slices(
    name: str, server: Server, connections: int, *mode: object, on: Command = ON_LOAD_CORE
) -> Iterator[Callable[[], int]]:
    """One of the benchmarks' own loads, which does a slice for each line that it is given."""
    command = [*on, program(name), server.address, connections, SLICE_SECONDS, *mode]
    with started(command, subprocess.PIPE, subprocess.PIPE) as load:

        def one_slice() -> int:
            assert load.stdin and load.stdout
            load.stdin.write(b"\n")
            load.stdin.flush()
            if not (replies := load.stdout.readline()):
                raise Failure("the load failed")
            return int(replies)

        yield one_slice


@contextlib.contextmanager
def sliced(name: str, server: Server, connections: int, *mode: object, on: Command = ON_LOAD_CORE) -> Iterator[Turn]:
    with slices(name, server, connections, *mode, on=on) as one_slice:
        yield cost_of(server, one_slice)


def h2load(server: Server, traffic: Traffic) -> int:
    """A burst on new connections. Every server gets as many requests, so the handshakes weigh the same."""
    count = 600 if traffic.gzip else (12_000 if traffic.http2_streams else 4000) // math.isqrt(1 + traffic.size // 1025)
    options = [f"-n{count}", f"-c{traffic.connections}", f"--tls13-ciphers={CIPHER}", f"--groups={KEY_EXCHANGE}"]
    options += [f"-m{traffic.http2_streams}"] if traffic.http2_streams else ["--h1"]
    options += ["-H", "Accept-Encoding: gzip"] if traffic.gzip else []
    numbers = random.choices(range(traffic.files), k=min(traffic.files, count // traffic.connections))
    report = output([*ON_LOAD_CORE, "h2load", *options, *(traffic.url(server, each) for each in numbers)]).decode()
    body_bytes = int(re.findall(r"\((\d+)\) data", report)[0])
    is_whole = 0 < body_bytes < count * traffic.size // 2 if traffic.gzip else body_bytes == count * traffic.size
    if f" {count} 2xx" not in report or not is_whole or ("protocol: h2" in report) != bool(traffic.http2_streams):
        raise Failure(f"h2load saw errors, wrong lengths or the wrong protocol:\n{report[-700:]}")
    return count


def visit_all(server: Server, traffic: Traffic) -> None:
    """Asks for every file once, so that each cache starts as full as it can be."""
    with tempfile.NamedTemporaryFile("w") as urls:
        print(*(traffic.url(server, number) for number in range(traffic.files)), sep="\n", file=urls, flush=True)
        protocol = ["-m8"] if traffic.http2_streams else ["--h1", "-m8"]
        output([*ON_LOAD_CORE, "h2load", *protocol, f"-n{traffic.files}", "-i", urls.name])


def loading(server: Server, traffic: Traffic, on: Command = ON_LOAD_CORE) -> contextlib.AbstractContextManager[Turn]:
    if traffic.tls or traffic.http2_streams or traffic.gzip:
        return contextlib.nullcontext(cost_of(server, lambda: h2load(server, traffic)))
    kind = "get" if traffic.keep_alive else "get-close"
    return sliced("slice-load", server, traffic.connections, kind, traffic.size, traffic.files, on=on)


def connect(server: Server) -> socket.socket:
    return socket.create_connection(("127.0.0.1", server.port), PATIENCE_SECONDS)


def fetch(client: socket.socket, path: str, expected: bytes) -> None:
    """One request on a connection that stays open, with every byte of the body checked as it comes."""
    client.sendall(f"GET /{path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
    with client.makefile("rb") as reply:
        if b" 200 " not in (status := reply.readline()):
            raise Failure(f"the server answered {status!r}")
        while reply.readline().strip():
            pass
        checked = 0
        while checked < len(expected):
            piece = reply.read1(1 << 18)
            if not piece or not expected.startswith(piece, checked):
                raise Failure("the server answered with the wrong bytes")
            checked += len(piece)
