"""A disk that answers 128 KiB in 2 ms, for as many reads at once as are asked of it."""

import contextlib
import os
import threading
import time
from functools import partial
from pathlib import Path

from ..loads import CURL, connect, fetch
from ..model import Comparison, Goal, Metric, Sample, Section
from ..processes import PATIENCE_SECONDS, Failure, figures, program, started
from ..servers import RIVALS, Conditions, serving
from ..workspace import Workspace

COLD_CLIENTS, HOT_RATE = 8, 500
WAYS = {"in turn": "in-turn", "two tasks": "two-tasks", **{f"depth {depth}": str(depth) for depth in (1, 4, 16)}}

SECONDS = Metric("seconds", "Seconds", short="s")
HOT_P99 = Metric("p99_ms", "p99 delay of the hot file, ms")
HOT_LONGEST = Metric("longest_ms", "Longest wait for the hot file, ms")
SPEED = Metric("mib_per_second", "MiB a second", more_is_better=True)


def download(name: str, work: Workspace, local: bool = False) -> Sample:
    expected, disk = (work.site / "64m.bin").read_bytes(), work.slow_local_disk() if local else work.slow_disk()
    with disk as root, serving(name, Conditions(root, pinned=False)) as server, connect(server) as client:
        start = time.monotonic()
        fetch(client, "cold-0.bin", expected)
        return {"seconds": time.monotonic() - start}


def read_ahead(path: Path) -> None:
    """Leaves pages in the cache that are still being read, which a server must not take for ready."""
    with path.open("rb") as file:
        for offset in range(0, path.stat().st_size, 1 << 20):
            os.posix_fadvise(file.fileno(), offset, 1 << 20, os.POSIX_FADV_WILLNEED)


def longest_wait(name: str, work: Workspace) -> Sample:
    hot, waits = (work.site / "1k.bin").read_bytes(), []
    with contextlib.ExitStack() as stack:
        root = stack.enter_context(work.slow_local_disk())
        server = stack.enter_context(serving(name, Conditions(root, pinned=False)))
        client = stack.enter_context(connect(server))
        fetch(client, "1k.bin", hot)
        other_reader = threading.Thread(target=read_ahead, args=[root / "cold-0.bin"])
        other_reader.start()
        stack.callback(other_reader.join)
        urls = [f"http://{server.address}/cold-{number % 2}.bin" for number in range(COLD_CLIENTS)]
        downloads = [stack.enter_context(started([*CURL, "--max-time", PATIENCE_SECONDS, url])) for url in urls]
        while not waits or any(download.poll() is None for download in downloads):
            time.sleep(1 / HOT_RATE)
            start = time.monotonic()
            fetch(client, "1k.bin", hot)
            waits.append((time.monotonic() - start) * 1e3)
        if any(download.wait() for download in downloads):
            raise Failure("a cold download failed")
    return {HOT_LONGEST.key: max(waits)}


def isolation(name: str, work: Workspace) -> Sample:
    hot, waits = (work.site / "1k.bin").read_bytes(), []
    with work.slow_disk() as root, serving(name, Conditions(root, pinned=False)) as server, connect(server) as client:
        fetch(client, "1k.bin", hot)
        with contextlib.ExitStack() as stack:
            # More than a client can finish in the time, however fast the server.
            repeats = int(20 * work.seconds) + 2
            urls = [[f"http://{server.address}/cold-{number}.bin"] * repeats for number in range(COLD_CLIENTS)]
            downloads = [stack.enter_context(started([*CURL, *each])) for each in urls]
            time.sleep(0.2)
            end = time.monotonic() + work.seconds
            while (start := time.monotonic()) < end:
                fetch(client, "1k.bin", hot)
                waits.append((time.monotonic() - start) * 1e3)
                time.sleep(1 / HOT_RATE)
            if any(download.poll() is not None for download in downloads):
                raise Failure("a cold download ended early")
    return {"p99_ms": sorted(waits)[len(waits) * 99 // 100]}


def overlap(name: str, title: str, file: str, chunk: int, client_pause: float = 0) -> Comparison:
    def run(way: str, work: Workspace) -> Sample:
        original = work.site / file.removeprefix("cold-")
        with work.slow_disk() if file.startswith("cold-") else contextlib.nullcontext(work.site) as root:
            return figures([program("transfer"), way, root / file, original, chunk, client_pause])

    contestants = {label: partial(run, way) for label, way in WAYS.items()}
    return Comparison(f"overlap-{name}", title, contestants, ["contestants", "slowdisk"])


WEB_NEEDS = ["lapio", "servers", "slowdisk"]
LOCAL_DISK = Section(
    "local-disk",
    [SECONDS, HOT_LONGEST],
    [
        Comparison(
            "local-disk-transfer",
            "A cold 64 MiB file from a slow local disk",
            {name: partial(download, name, local=True) for name in [*RIVALS, "nginx-aio"]},
            WEB_NEEDS,
            [Goal(SECONDS, 4.0)],
        ),
        Comparison(
            "local-disk-isolation",
            f"A hot file beside {COLD_CLIENTS} cold downloads from a local disk",
            {name: partial(longest_wait, name) for name in ("lapio", "nginx-aio")},
            WEB_NEEDS,
            [Goal(HOT_LONGEST, 1.0, label="longest wait")],
        ),
    ],
    title="A slow local disk",
    notes="""ext4 on a block device that answers 128 KiB in 2 ms, for as many reads at once as are asked of it, with the
        page cache and the kernel's read-ahead at their defaults. The hot file is a cached 1 KiB file on the same disk,
        asked for 2 ms after each answer. Meanwhile the clients download two cold files, and another program reads one
        of them too.""",
)
SLOW_DISK = Section(
    "slow-disk",
    [SECONDS, HOT_P99],
    [
        Comparison(
            "slow-disk-transfer",
            "A cold 64 MiB file from FUSE",
            {name: partial(download, name) for name in [*RIVALS, "nginx-aio"]},
            WEB_NEEDS,
            [Goal(SECONDS, 3.0)],
        ),
        Comparison(
            "slow-disk-isolation",
            f"A hot file beside {COLD_CLIENTS} cold downloads from FUSE",
            {name: partial(isolation, name) for name in [*RIVALS, "nginx-aio"]},
            WEB_NEEDS,
            [Goal(HOT_P99, 1.0, against=["nginx-aio"], label="p99")],
        ),
    ],
    title="A slow FUSE disk",
    notes="""The same disk as a FUSE file system, which is like network storage. Each client downloads a cold file of
        its own.""",
)
OVERLAP = Section(
    "overlap",
    [SPEED],
    [
        overlap("fast-client", "Slow disk, fast client", "cold-16m.bin", 128 << 10),
        overlap("slow-client", "Slow disk, slow client", "cold-16m.bin", 1 << 20, client_pause=0.002),
        overlap("cached", "Cached file, fast client", "64m.bin", 128 << 10),
    ],
    title="What overlap is worth",
    notes="""One file goes to one client: reading and sending in turn, on two tasks with a queue of one, or with a
        number of reads in flight while a chunk is sent. With a fast client and chunks of 128 KiB, the socket buffer
        already overlaps the two, and it is depth that keeps the disk busy. With a client as slow as the disk, chunks of
        1 MiB and socket buffers of 64 KiB, one read ahead hides the disk, and more cannot help. A cached file has no
        wait to hide.""",
    topic="files",
)
