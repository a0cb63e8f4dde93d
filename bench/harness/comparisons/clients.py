"""The HTTP client against reqwest, each on one thread. The server is nginx, on the load's core."""

import contextlib
from collections.abc import Iterator
from functools import partial

from ..loads import SLICE_SECONDS
from ..model import Comparison, Goal, Metric, Resident, Section, Turn
from ..processes import ON_LOAD_CORE, ON_SERVER_CORE, figures, program
from ..servers import Conditions, serving
from ..workspace import Workspace

NEEDS = ["clients", "servers"]
CPU = Metric("cpu_us", "Client CPU per request, µs")


@contextlib.contextmanager
def fetching(client: str, scheme: str, size: int, at_once: int, work: Workspace) -> Iterator[Turn]:
    given = Conditions(work.numbered(1, size), pinned=False, small_files=at_once > 4, cleartext_http2=scheme == "h2c")
    with serving("nginx", given, ON_LOAD_CORE) as server:
        arguments = [client, scheme, f"127.0.0.1:{server.port}", "0.bin", size, at_once, 2 * SLICE_SECONDS]
        yield lambda: figures([*ON_SERVER_CORE, program("clients"), *arguments])


def row(name: str, title: str, scheme: str, size: int, at_once: int, target: float) -> Comparison:
    contestants = {it: Resident(partial(fetching, it, scheme, size, at_once)) for it in ("lapio", "reqwest")}
    return Comparison(f"client-{name}", f"Client: {title}", contestants, NEEDS, [Goal(CPU, target)], turn_slices=2)


CLIENT = Section(
    "client",
    [CPU],
    [
        row("1k", "1 KiB, HTTP/1.1, 64 at once", "http", 1 << 10, 64, 1.5),
        row("h2-1k", "1 KiB, HTTP/2, 64 at once", "h2c", 1 << 10, 64, 2.0),
        row("10m", "10 MiB, HTTP/1.1", "http", 10 << 20, 2, 1.0),
        row("h2-10m", "10 MiB, HTTP/2", "h2c", 10 << 20, 2, 1.0),
    ],
    title="The HTTP client",
    notes="""`lapio_http::Client` beside reqwest on tokio, each on one thread, fetching from nginx.""",
    topic="library",
)
