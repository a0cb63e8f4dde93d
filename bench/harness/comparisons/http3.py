"""`lapio serve` beside nginx and Caddy over HTTP/3. The load compares every byte with its file."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ..loads import Traffic, sliced, slices, visit_all
from ..model import CPU, Comparison, Goal, Resident, Sample, Section, Turn
from ..processes import Failure, Server
from ..servers import Conditions, serving
from ..workspace import Workspace
from .http import CACHE_WARMING_SLICES, LARGE, SITE, SMALL
from .memory import BYTES, SETTLE_SECONDS

NEEDS = ["lapio", "servers", "tls-load"]
IDLE_STEP, IDLE_STEPS = 200, 5


def serving_http3(name: str, traffic: Traffic, work: Workspace) -> contextlib.AbstractContextManager[Server]:
    root = work.numbered(traffic.files, traffic.size)
    return serving(name, Conditions(root, tls=work.tls, http3=True))


@contextlib.contextmanager
def under_load(name: str, traffic: Traffic, mode: str, streams: int, work: Workspace) -> Iterator[Turn]:
    root = work.numbered(traffic.files, traffic.size)
    with serving_http3(name, traffic, work) as server:
        if traffic.files > 1 and not work.quick:
            visit_all(server, replace(traffic, tls=work.tls, http2_streams=streams))
        with sliced("h3-load", server, traffic.connections, mode, streams, root) as turn:
            for _ in range(CACHE_WARMING_SLICES if traffic.files > 1 and not work.quick else 0):
                turn()
            yield turn


def idle(name: str, work: Workspace) -> Sample:
    """The first step's connections are not counted, so nor is what is set up once."""
    root, steps, resident = work.numbered(1, SMALL.size), 1 if work.quick else IDLE_STEPS, []
    with serving_http3(name, SMALL, work) as server, slices("h3-load", server, IDLE_STEP, "idle", 1, root) as add:
        for count in (1, steps):
            held = [add() for _ in range(count)][-1]
            time.sleep(SETTLE_SECONDS)
            resident.append(server.rss_kib())
    if held != (1 + steps) * IDLE_STEP:
        raise Failure("the server has dropped connections")
    return {BYTES.key: (resident[1] - resident[0]) * 1024 / (steps * IDLE_STEP)}


def duel(name: str, title: str, target: float, traffic: Traffic, mode: str, streams: int, turn: int = 1) -> Comparison:
    servers = ("lapio", "nginx-debian", "caddy")
    contestants = {server: Resident(partial(under_load, server, traffic, mode, streams)) for server in servers}
    return Comparison(f"h3-{name}", f"HTTP/3, {title}", contestants, NEEDS, [Goal(CPU, target)], turn_slices=turn)


HTTP3 = Section(
    "http3",
    [CPU, BYTES],
    [
        duel("1k", "1 KiB", 2.0, replace(SMALL, connections=16), "get", 8),
        duel("site", "5,000 files of 8 KiB", 1.5, replace(SITE, connections=16), "get", 8),
        duel("10m", "10 MiB", 1.2, replace(LARGE, connections=2), "get", 1, turn=2),
        duel("handshake", "a handshake and 1 KiB", 1.2, replace(SMALL, connections=16), "visit", 1),
        Comparison(
            "h3-idle",
            "An idle HTTP/3 connection",
            {server: partial(idle, server) for server in ("lapio", "nginx-debian", "caddy-frugal")},
            NEEDS,
            [Goal(BYTES, 1.0)],
            once=True,
        ),
    ],
    title="HTTP/3",
    notes="""16 connections with 8 streams each, or 2 with one for 10 MiB, in datagrams of up to 1,452 bytes. The load
        is on quinn. Memory is the growth over 1,000 connections that have each had one answer.""",
    topic="tls",
)
