"""`lapio serve` beside other web servers: CPU per request."""

import contextlib
import random
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from ..loads import Traffic, check_bytes, loading, sliced, visit_all
from ..model import CPU, RATE, Comparison, Goal, Metric, Resident, Sample, Section, Turn
from ..processes import ON_LOAD_CORE
from ..servers import RIVALS, Conditions, serving
from ..workspace import Workspace

NEEDS = ["lapio", "servers", "tools"]
TLS_RIVALS = ["lapio", "nginx", "h2o"]
CHECKED_FILES = 200
# A cache may treat a file differently once it has been asked for several times.
# A file is cheapest once it is watched, which takes lapio several requests for it.
CACHE_WARMING_SLICES = 20
CACHELESS = ["h2o", "nginx-fresh", "lighttpd-fresh"]

SMALL = Traffic(1, 1 << 10)
SITE = Traffic(5000, 8 << 10)
MEDIUM = Traffic(1, 100 << 10)
LARGE = Traffic(1, 10 << 20, connections=8)


@dataclass(frozen=True)
class Work:
    traffic: Traffic
    tls: bool = False
    nobody: bool = False
    overlay: bool = False
    epoll: bool = False
    log: bool = False
    proxied: bool = False
    loops: int = 0  # if any, nothing is pinned
    pause: float = 0  # seconds before each turn


def http2(traffic: Traffic) -> Work:
    return Work(replace(traffic, connections=16, http2_streams=8), tls=True)


@contextlib.contextmanager
def under_load(name: str, job: Work, work: Workspace) -> Iterator[Turn]:
    traffic = replace(job.traffic, tls=work.tls if job.tls else None)
    files = work.text(traffic.size) if traffic.gzip else work.numbered(traffic.files, traffic.size)
    with contextlib.ExitStack() as stack:
        given = Conditions(
            stack.enter_context(work.overlay(files)) if job.overlay else files,
            threads=job.loops or 1,
            pinned=not job.loops,
            tls=traffic.tls,
            small_files=traffic.size <= SITE.size,
            access_log=job.log,
            as_nobody=job.nobody,
            compress=traffic.gzip,
            epoll=job.epoll,
            lapio=work.public_lapio,
        )
        if job.proxied:
            backend = stack.enter_context(serving("floor", Conditions(files, pinned=False), ON_LOAD_CORE))
            # With nothing of its own to serve, a proxy cannot answer without the backend.
            given = replace(given, root=work.numbered(0, 0), backend=backend.address)
        server = stack.enter_context(serving(name, given))
        if traffic.files > 1 and not work.quick and name not in CACHELESS:
            visit_all(server, traffic)
        turn = stack.enter_context(loading(server, traffic, [] if job.loops else ON_LOAD_CORE))

        def after_pause() -> Sample:
            time.sleep(job.pause)
            return turn()

        for _ in range(CACHE_WARMING_SLICES if traffic.files > 1 and not work.quick else 0):
            after_pause()
        yield after_pause if job.pause else turn
        check_bytes(server, traffic, files, random.sample(range(traffic.files), min(traffic.files, CHECKED_FILES)))


def duel(name: str, title: str, job: Work, target: float | None, names: Sequence[str], *more: Goal) -> Comparison:
    contestants = {server: Resident(partial(under_load, server, job)) for server in names}
    return Comparison(name, title, contestants, NEEDS, [Goal(CPU, target), *more], references=["floor", "lapio-64m"])


def deployed(name: str, title: str, chosen: str, **conditions: bool) -> list[Comparison]:
    works = (
        ("site", "5,000 files", Work(SITE), 1.0, ["lapio", "nginx", "lighttpd"]),
        ("h2-site", "5,000 files over HTTP/2", http2(SITE), 1.0, ["lapio", "nginx", "h2o"]),
        ("10m", "10 MiB", Work(LARGE), 0.98, ["lapio", "nginx", "lighttpd"]),
    )
    return [
        duel(f"deployed-{name}-{short}", f"{title}, {what}", replace(job, **conditions), target, names)
        for short, what, job, target, names in works
        if short in chosen.split()
    ]


def handshakes(name: str, title: str, kind: str, rsa: bool = False) -> Comparison:
    @contextlib.contextmanager
    def visited(server: str, work: Workspace) -> Iterator[Turn]:
        given = Conditions(work.numbered(1, SMALL.size), tls=work.tls_rsa if rsa else work.tls, small_files=True)
        with serving(server, given) as running, sliced("handshake-load", running, 16, kind) as turn:
            yield lambda: {VISITS.key: 1e6 / turn()[CPU.key]}

    contestants = {server: Resident(partial(visited, server)) for server in TLS_RIVALS + DEBIAN}
    needs = ["lapio", "servers", "tls-load"]
    return Comparison(f"handshake-{name}", title, contestants, needs, [Goal(VISITS, 1.0)])


WITH_FLOOR = [*RIVALS, "floor"]
# Where nginx is the best peer, or nearly, both of its builds run.
DEBIAN = ["nginx-debian"]
# With many files, nginx's cache of open files may cost more than it saves.
UNCACHED = ["nginx-fresh"]
# lighttpd keeps every file in its cache open, and answers 403 when descriptors run out. Without the cache it still
# keeps each for a few seconds, so the turns are spread out.
CROWD = Work(replace(SITE, files=50_000), pause=0.04)
CROWD_PEERS = ["nginx", "h2o", "lighttpd-fresh", *UNCACHED]
MISSES = Goal(CPU, against=CROWD_PEERS, label="with a cache of 64 MiB", subject="lapio-64m")
HTTP = Section(
    "http",
    [CPU],
    [
        duel("http-1k", "One 1 KiB file", Work(SMALL), 1.35, WITH_FLOOR),
        duel("http-site", "5,000 files of 8 KiB", Work(SITE), 1.5, RIVALS + DEBIAN + UNCACHED),
        duel("http-50k", "50,000 files of 8 KiB", CROWD, 1.0, ["lapio", "lapio-64m", *CROWD_PEERS], MISSES),
        duel("http-100k", "100 KiB", Work(MEDIUM), 1.25, WITH_FLOOR),
        duel("http-10m", "10 MiB", Work(LARGE), 0.98, RIVALS + DEBIAN),
        duel("http-close", "A connection per request", Work(replace(SMALL, keep_alive=False)), 1.15, RIVALS + DEBIAN),
    ],
    title="Cached files",
    notes="""64 connections are kept busy, or 8 for 10 MiB. Of many files, each is asked for once beforehand, and then
        at random. 50,000 fit lapio's default cache, but not that of `lapio-64m`. The other files are new, though
        written back to the disk.""",
)
TLS = Section(
    "tls",
    [CPU],
    [
        duel("https-1k", "HTTPS, 1 KiB", Work(replace(SMALL, connections=16), tls=True), 1.0, TLS_RIVALS),
        duel("https-100k", "HTTPS, 100 KiB", Work(replace(MEDIUM, connections=16), tls=True), 1.0, TLS_RIVALS),
        duel("h2-1k", "HTTP/2, 1 KiB", http2(SMALL), 1.2, TLS_RIVALS),
        duel("h2-site", "HTTP/2, 5,000 files of 8 KiB", http2(SITE), 1.5, TLS_RIVALS),
        duel("h2-100k", "HTTP/2, 100 KiB", http2(MEDIUM), 1.25, TLS_RIVALS),
    ],
    title="HTTPS and HTTP/2",
    notes="""A turn is a burst from h2load on 16 new connections, with 8 streams each for HTTP/2. Their handshakes are
        counted.""",
    topic="tls",
)
VISITS = Metric("per_cpu_second", "Handshakes per second of the server's CPU", more_is_better=True, short="a second")
HANDSHAKES = Section(
    "handshakes",
    [VISITS],
    [
        handshakes("full", "Full handshakes, P-256", "full"),
        handshakes("rsa", "Full handshakes, RSA 2048", "full", rsa=True),
        handshakes("resumed", "Resumed handshakes", "resumed"),
    ],
    title="New visitors",
    notes="""16 clients each connect, shake hands, fetch 1 KiB and close, again and again. The figure includes the
        connection and the request. A resumed handshake still exchanges keys, and the load fails if one is not
        resumed.""",
    topic="tls",
)
DEPLOYED = Section(
    "deployed",
    [CPU],
    [
        *deployed("log", "With the access log", "site h2-site", log=True),
        *deployed("user", "As a user who does not own the files", "site 10m", nobody=True),
        *deployed("overlay", "On overlayfs", "site 10m", overlay=True),
        *deployed("epoll", "On epoll", "site 10m", epoll=True),
    ],
    title="As deployed",
    notes="""The peers run in the same conditions: with a log in the combined format (buffered in nginx), as `nobody`,
        or on an overlay whose lower layer holds the files. They always use epoll.""",
)
HANDLERS = Section(
    "handlers",
    [CPU],
    [
        duel("proxy", "A proxied 1 KiB reply", Work(SMALL, proxied=True), 1.3, ["lapio", "nginx", "haproxy"]),
        duel("gzip", "A file of 32 KiB, gzipped", Work(Traffic(1, 32 << 10, 8, gzip=True)), 3.0, ["lapio", "nginx"]),
    ],
    title="Proxying and compressing",
    notes="""The proxy's backend is the floor, on the load's core, and all keep their connections to it. For gzip, one
        page is asked for again and again: nginx compresses it each time, at its default level, and lapio once.""",
    topic="proxy",
)
LOOPS = Section(
    "loops",
    [RATE, CPU],
    [
        duel(f"loops-{count}", title, Work(SMALL, loops=count), None, ["lapio", "nginx"], Goal(RATE))
        for count, title in ((1, "One loop or worker"), (2, "Two loops or workers"))
    ],
    title="One loop and two",
    notes="""The 1 KiB file, with nothing pinned. On two cores the load takes one of them, so this shows what a second
        loop costs, and not how lapio scales.""",
)
