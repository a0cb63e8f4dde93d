"""Files: `lapio::compat::fs` beside `tokio::fs`, a listing beside `std`'s, and a tree's copy beside `cp -a`."""

import contextlib
import functools
import os
import shutil
import time
from functools import partial
from pathlib import Path

from ..loads import SLICE_SECONDS
from ..model import Comparison, Goal, Metric, Resident, Sample, Section, Turn
from ..processes import PATIENCE_SECONDS, Failure, figures, output, program
from ..workspace import BLOCK, Workspace

ONE_TASK = Metric("one_task_us", "From one task, µs")
MANY_TASKS = Metric("many_tasks_us", "From 32 tasks, µs")
SECONDS = Metric("seconds", "Seconds", short="s")
LATENESS = Metric("late_ms", "Worst lateness of a timer, ms")
MODULES = ("lapio", "tokio")
FOLDERS, FILES_IN_EACH, FILE_BYTES = 40, 50, 32 << 10


@functools.cache
def cached_files(folder: Path) -> Path:
    """What files/src/work.rs reads. Each page of the large file is filled with its own number."""
    (folder / "names").mkdir(parents=True)
    (folder / "small").write_bytes(bytes(BLOCK))
    (folder / "large").write_bytes(b"".join(bytes([page % 256]) * BLOCK for page in range(4096)))
    for name in range(1000):
        (folder / "names" / str(name)).touch()
    output(["sync", "--file-system", folder], PATIENCE_SECONDS)
    return folder


def cached(name: str, title: str, target: float | None = None) -> Comparison:
    def start(module: str, work: Workspace) -> contextlib.nullcontext[Turn]:
        arguments = ["cached", module, cached_files(work.folder / "cached-files"), name, SLICE_SECONDS / 2]
        return contextlib.nullcontext(lambda: figures([program("file-work"), *arguments]))

    contestants = {module: Resident(partial(start, module)) for module in MODULES}
    goals = [Goal(ONE_TASK, target), Goal(MANY_TASKS, label="from 32 tasks")]
    return Comparison(f"fs-{name}", title, contestants, ["files"], goals, turn_slices=3)


def scanning(module: str, work: Workspace) -> contextlib.nullcontext[Turn]:
    arguments = ["scan", module, cached_files(work.folder / "cached-files") / "names", SLICE_SECONDS]
    return contextlib.nullcontext(lambda: figures([program("file-work"), *arguments]))


def cold(name: str, title: str, tasks: int, chunk: int, target: float | None = None) -> Comparison:
    def read(module: str, work: Workspace) -> Sample:
        expected = sum((work.site / "64m.bin").read_bytes()[::BLOCK])
        with work.slow_local_disk() as root:
            sample = figures([program("file-work"), "cold", module, root / "cold-0.bin", tasks, chunk])
        if sample.pop("sum") != expected:
            raise Failure("the reads gave the wrong bytes")
        return sample

    contestants = {module: partial(read, module) for module in MODULES}
    return Comparison(f"fs-cold-{name}", title, contestants, ["files", "slowdisk"], [Goal(SECONDS, target)])


@functools.cache
def tree_image(folder: Path) -> Path:
    """A folder with files/tree, and image/cold.img which holds the same."""
    for number in range(FOLDERS):
        (within := folder / "files/tree" / str(number)).mkdir(parents=True)
        for name in range(FILES_IN_EACH):
            (within / str(name)).write_bytes(os.urandom(FILE_BYTES))
    (folder / "image").mkdir()
    output(["mkfs.ext4", "-q", "-b4096", "-d", folder / "files", folder / "image/cold.img", "256M"], PATIENCE_SECONDS)
    return folder


def copy_tree(name: str, work: Workspace) -> Sample:
    folder = tree_image(work.folder / "tree")
    command = [program("copy_tree")] if name == "lapio" else name.split()
    shutil.rmtree(folder / "copy", ignore_errors=True)
    with work.slow_local_disk(folder / "image") as root:
        start = time.monotonic()
        output([*command, root / "tree", folder / "copy"])
        seconds = time.monotonic() - start
    output(["diff", "-r", folder / "files/tree", folder / "copy"])
    return {SECONDS.key: seconds}


CACHED = Section(
    "files-cached",
    [ONE_TASK, MANY_TASKS],
    [
        cached("seek-read", "Seek and read 4 KiB", 8.0),
        cached("read-4k", "`read` of 4 KiB", 2.0),
        cached("writes-1000", "1,000 writes of 128 bytes, and a flush", 3.0),
        cached("writes-10", "10 writes of 128 bytes, and a flush"),
        cached("writes-1", "One write of 128 bytes, and a flush"),
        cached("writes-64k", "16 writes of 64 KiB, and a flush"),
        cached("in-order", "The next 64 KiB"),
        cached("read-16m", "`read` of 16 MiB"),
        cached("open", "`File::open`"),
        cached("metadata", "`metadata`"),
        cached("write", "`write` of 4 KiB, and `remove_file`"),
        cached("copy", "`copy` of 4 KiB, and `remove_file`"),
        cached("rename", "`rename`"),
        cached("create-dir", "`create_dir` and `remove_dir`"),
        cached("canonicalize", "`canonicalize`"),
        cached("read-dir", "`read_dir` of 1,000 names"),
        Comparison(
            "fs-scan-dir",
            "`lapio::fs::scan_dir` of 1,000 names",
            {module: Resident(partial(scanning, module)) for module in ("lapio", "std")},
            ["files"],
            [Goal(ONE_TASK)],
            turn_slices=3,
        ),
    ],
    title="Files in memory, from tokio",
    notes="""`lapio::compat::fs` beside `tokio::fs`, both called from tasks of a multi-threaded tokio, on all cores. A
        figure is the time that passes for each repeat of the work. The rows from `write` on are one trip to a thread in
        either. The last row is `lapio::fs` on its own loop, beside `std` on the calling thread.""",
    topic="files",
)
COLD = Section(
    "files-cold",
    [SECONDS, LATENESS],
    [
        cold("in-order", "A cold 64 MiB, 64 KiB at a time", 1, 64 << 10, 3.0),
        cold("whole", "A cold 64 MiB in one `read`", 1, 0),
        cold("shares", "A cold 64 MiB in 8 shares at once", 8, 64 << 10),
        Comparison(
            "fs-cold-tree",
            f"Copying a cold tree of {FOLDERS * FILES_IN_EACH:,} files",
            {name: partial(copy_tree, name) for name in ("lapio", "cp -a")},
            ["files", "slowdisk"],
            [Goal(SECONDS)],
        ),
    ],
    title="Files on a slow local disk",
    notes="""The same two modules on a new mount of the slow local disk. A 1 ms timer shares each reading task. The tree
        has files of 32 KiB, and is copied to the temporary folder by the `copy_tree` example.""",
    topic="files",
)
