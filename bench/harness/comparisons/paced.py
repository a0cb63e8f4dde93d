"""Requests on a timetable: delay at a fixed rate, and goodput past saturation."""

import contextlib
from collections.abc import Iterator
from functools import partial

from ..loads import SLICE_SECONDS
from ..model import Comparison, Goal, Metric, Resident, Sample, Section, Turn
from ..processes import ON_LOAD_CORE, ON_SERVER_CORE, Server, figures, program, started
from ..servers import RIVALS, Conditions, serving
from ..workspace import Workspace
from .echo import RUNTIME_NEEDS, RUNTIMES, Echo, echoing

FIXED_RATE, CONNECTIONS, OVERLOAD_CONNECTIONS = 10_000, 64, 1000
# A turn is this long, so that it holds enough requests for a 99th percentile.
TURN_SLICES = 3
# Beside a busy loop, this leaves the server a quarter of its core, so that the load can outrun it.
HANDICAP = ["nice", "-n", "5"]

P99 = Metric("p99_us", "p99 delay, µs")
P50 = Metric("p50_us", "Median delay, µs")
GOODPUT = Metric("goodput", "Replies a second within 250 ms, at twice the saturating rate", True, "replies/s")


def paced(server: Server, protocol: str, work: Workspace, connections: int, seconds: float, *mode: object) -> Sample:
    arguments = [server.address, protocol, work.site / "1k.bin", connections, seconds, *mode]
    return figures([*ON_LOAD_CORE, program("paced-load"), *arguments], seconds)


@contextlib.contextmanager
def http_delay(name: str, work: Workspace) -> Iterator[Turn]:
    with serving(name, Conditions(work.site, small_files=True)) as server:
        yield lambda: paced(server, "http", work, CONNECTIONS, TURN_SLICES * SLICE_SECONDS, "wait", FIXED_RATE)


@contextlib.contextmanager
def echo_delay(echo: Echo, work: Workspace) -> Iterator[Turn]:
    with echoing(echo) as server:
        yield lambda: paced(server, "echo", work, CONNECTIONS, TURN_SLICES * SLICE_SECONDS, "wait", FIXED_RATE)


def overload(name: str, work: Workspace) -> Sample:
    with serving(name, Conditions(work.site, small_files=True), HANDICAP) as server:
        with started([*ON_SERVER_CORE, "sh", "-c", "while :; do :; done"]):
            capacity = paced(server, "http", work, CONNECTIONS, work.seconds / 2, "saturate")["goodput"]
            sample = paced(server, "http", work, OVERLOAD_CONNECTIONS, work.seconds, "shed", 2 * capacity)
    return sample | {"capacity": capacity, "kept": 100 * sample["goodput"] / capacity}


WEB_NEEDS = ["lapio", "servers", "tools"]
LATENCY = Section(
    "latency",
    [P99, P50],
    [
        Comparison(
            "latency-http",
            f"Delay at {FIXED_RATE:,} requests a second",
            {name: Resident(partial(http_delay, name)) for name in RIVALS},
            WEB_NEEDS,
            [Goal(P99, 0.98, label="p99"), Goal(P50, 0.98, label="median")],
            turn_slices=TURN_SLICES,
        )
    ],
    title="Delay at a fixed rate",
    notes="""Requests for 1 KiB are due on a timetable, over 64 connections, in turns of 120 ms. A delay counts from
        when the request was due, so those that a stall holds up are counted too.""",
)
ECHO_LATENCY = Section(
    "echo-latency",
    [P99, P50],
    [
        Comparison(
            "latency-echo",
            f"Delay at {FIXED_RATE:,} echoes a second",
            {name: Resident(partial(echo_delay, echo)) for name, echo in RUNTIMES.items()},
            RUNTIME_NEEDS,
            [Goal(P99, label="p99"), Goal(P50, label="median")],
            turn_slices=TURN_SLICES,
        )
    ],
    title="Echo at a fixed rate",
    topic="runtime",
)
OVERLOAD = Section(
    "overload",
    [
        Metric("capacity", "The saturating rate, requests a second", more_is_better=True),
        GOODPUT,
        Metric("kept", "That goodput, in % of the saturating rate", more_is_better=True),
        P99,
    ],
    [
        Comparison(
            "overload",
            "Overload, on a quarter of a core",
            {name: partial(overload, name) for name in RIVALS},
            WEB_NEEDS,
            [Goal(GOODPUT)],
        )
    ],
    title="Overload",
    notes="""One core of load cannot outrun one core of server, so the server shares its core with a busy loop and gets
        a quarter of it. Its saturating rate is measured on 64 connections. Then twice that rate is offered over 1,000
        connections, and a request that finds them all busy is lost. This does not show a flood of new connections.""",
)
