"""Reads that bypass the page cache, beside fio."""

import contextlib
import json
from functools import partial

from ..loads import SLICE_SECONDS
from ..model import Comparison, Goal, Measure, Metric, Resident, Sample, Section
from ..processes import ON_SERVER_CORE, Failure, figures, output, program
from ..workspace import Workspace

DEPTH = 32
# Long enough that starting up does not count.
DIRECT_SECONDS = 4 * SLICE_SECONDS
READ_CPU = Metric("cpu_us", "CPU per read, µs")
READS = Metric("rate", "Reads a second", more_is_better=True, short="reads/s")


def lapio_direct(work: Workspace) -> Sample:
    return figures([*ON_SERVER_CORE, program("direct-reads"), work.numbered_blocks, DEPTH, DIRECT_SECONDS])


def fio_direct(work: Workspace) -> Sample:
    job = f"""name=reads ioengine=io_uring direct=1 rw=randread bs=4k iodepth={DEPTH} time_based thread readonly
        runtime={DIRECT_SECONDS * 1000:.0f}ms fixedbufs registerfiles norandommap gtod_reduce=1 disk_util=0 invalidate=0
        iodepth_batch_submit={DEPTH} iodepth_batch_complete_min=1 iodepth_batch_complete_max={DEPTH}"""
    options = [f"--{option}" for option in [*job.split(), f"filename={work.numbered_blocks}", "output-format=json"]]
    report = json.loads(output([*ON_SERVER_CORE, "fio", *options]))["jobs"][0]
    if report["error"] or report["read"]["short_ios"]:
        raise Failure("fio's reads failed")
    cpu_us = (report["usr_cpu"] + report["sys_cpu"]) / 100 * report["job_runtime"] * 1000
    return {"cpu_us": cpu_us / report["read"]["total_ios"], "rate": report["read"]["iops"]}


def paired(measure: Measure) -> Resident:
    return Resident(lambda work: contextlib.nullcontext(partial(measure, work)))


DIRECT = Section(
    "direct",
    [READ_CPU, READS],
    [
        Comparison(
            "direct-reads",
            f"Random 4 KiB direct reads, depth {DEPTH}",
            {"lapio": paired(lapio_direct), "fio": paired(fio_direct)},
            ["contestants", "fio"],
            [Goal(READ_CPU, 0.97), Goal(READS)],
            turn_slices=2,
        )
    ],
    title="Direct reads",
    notes="""`O_DIRECT` reads of a 256 MiB file. On a virtual machine the host may have it cached. lapio's blocks are
        checked, and fio's are not. Both submit a turn's reads together, lapio with `batch`. Without it each read is a
        system call of its own, as promise 1 requires.""",
    topic="runtime",
)
