"""Echo servers: lapio beside other runtimes, and the classic models beside each other."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from ..loads import sliced
from ..model import PEAK_MEMORY, Comparison, Goal, Metric, Resident, Sample, Section, Turn
from ..processes import ON_LOAD_CORE, ON_SERVER_CORE, PATIENCE_SECONDS, Command, Failure, Server
from ..processes import figures, free_port, listening, program
from ..workspace import Workspace

MESSAGE_BYTES = 1024
TRIP_CPU = Metric("cpu_us", "Server CPU per round trip, µs")
TRIPS = Metric("rate", "Round trips a second", more_is_better=True)
SERVED = Metric("served", "Connections that got any answer", more_is_better=True)


@dataclass(frozen=True)
class Echo:
    program: str
    arguments: tuple[str, ...] = ()
    environment: tuple[str, ...] = ()
    serves_all: bool = True


RUNTIMES = {name: Echo(f"echo-{name.lower()}") for name in ("lapio", "tokio", "compio", "monoio", "Asio")}
# The other peers hold a buffer for each connection.
FRUGAL = {"tokio, buffer when readable": Echo("echo-tokio", ("when-readable",))}
FLOOR = Echo("echo-floor", environment=("BUFFERS=256",))
CLASSICS = {
    "one blocking thread": Echo("echo-models", ("blocking",), serves_all=False),
    "thread per connection": Echo("echo-models", ("threads",)),
    "thread pool": Echo("echo-models", ("pool",), serves_all=False),
    **{name: Echo("echo-models", (name,)) for name in ("select", "poll", "epoll")},
    "Reactor with workers": Echo("echo-models", ("workers",), ("LAPIO_BACKEND=epoll",)),
    "emulated Proactor": Echo("echo-lapio", (), ("LAPIO_BACKEND=epoll",)),
    "io_uring": Echo("echo-lapio", (), ("LAPIO_BACKEND=io_uring",)),
}
RUNTIME_NEEDS = ["contestants", "peers", "tools"]
MODEL_CONNECTIONS = [10, 100, 1000, 10_000]


@contextlib.contextmanager
def echoing(echo: Echo) -> Iterator[Server]:
    port = free_port()
    command = [*ON_SERVER_CORE, "env", *echo.environment, program(echo.program), f"127.0.0.1:{port}", *echo.arguments]
    with listening(command, port) as server:
        yield server


def measure(echo: Echo, connections: int, share_of_time: float, work: Workspace) -> Sample:
    seconds, patience = work.seconds * share_of_time, PATIENCE_SECONDS if echo.serves_all else 0.05
    with echoing(echo) as server:
        arguments = [server.address, connections, MESSAGE_BYTES, seconds, server.pid, patience]
        sample = figures([*ON_LOAD_CORE, program("echo-load"), *arguments], seconds + patience)
    if echo.serves_all and sample["served"] < connections:
        raise Failure(f"only {sample['served']} of {connections} connections were answered")
    return sample


def runtimes(name: str, title: str, connections: int, target: float, load_on: Command = ON_LOAD_CORE) -> Comparison:
    @contextlib.contextmanager
    def echoed(echo: Echo, work: Workspace) -> Iterator[Turn]:
        with echoing(echo) as server:
            with sliced("slice-load", server, connections, "echo", MESSAGE_BYTES, 0, on=load_on) as turn:
                yield turn

    contestants = {label: Resident(partial(echoed, echo)) for label, echo in (RUNTIMES | {"floor": FLOOR}).items()}
    return Comparison(f"echo-{name}", title, contestants, RUNTIME_NEEDS, [Goal(TRIP_CPU, target)], references=["floor"])


def classics(connections: int) -> Comparison:
    contestants = {name: partial(measure, echo, connections, 0.8) for name, echo in CLASSICS.items()}
    title = f"{connections:,} connections"
    return Comparison(f"models-{connections}", title, contestants, ["contestants", "tools"], once=True)


ECHO = Section(
    "echo",
    [TRIP_CPU],
    [
        runtimes("64", "Echo, 64 connections", 64, 1.0),
        runtimes("64-together", "Echo, 64 connections, sharing a core with the load", 64, 0.95, ON_SERVER_CORE),
        runtimes("1000", "Echo, 1,000 connections", 1000, 1.1),
    ],
    title="Echo",
    notes="""Each connection sends 1 KiB and waits for it to come back. On a shared core the server never waits to be
        woken, as at saturation.""",
    topic="runtime",
)
CROWD = Section(
    "crowd",
    [TRIP_CPU, PEAK_MEMORY],
    [
        Comparison(
            "echo-10000",
            "Echo, 10,000 connections",
            {name: partial(measure, echo, 10_000, 1.0) for name, echo in (RUNTIMES | FRUGAL).items()},
            RUNTIME_NEEDS,
            [Goal(TRIP_CPU, 1.05), Goal(PEAK_MEMORY, label="memory")],
        )
    ],
    title="10,000 connections",
    notes="""Memory is the process's, without the kernel's sockets. The peers hold a 4 KiB buffer for each connection,
        as their usual echo does. tokio is also measured taking one only when a socket is readable, as lapio does.""",
    topic="runtime",
)
MODELS = Section(
    "models",
    [TRIPS, TRIP_CPU, PEAK_MEMORY, SERVED],
    [classics(count) for count in MODEL_CONNECTIONS],
    title="The classic models",
    notes="""The echo load, on one core, measured once. A blocking thread stays with its connection, so one thread
        answers one connection and the pool of 32 answers 32. select, poll and epoll are `lapio::reactor`. The Reactor
        with workers passes each message through `Workers`, so it shows the cost of the hand-over. The last two are one
        program on two backends. Every connection is busy, which flatters select and poll. Resident memory leaves out
        each thread's kernel stack. Each row is a run of its own, so compare within one.""",
    topic="runtime",
)
