"""Compares lapio with its peers: installs and builds what is needed, runs the comparisons, and writes
bench/results.json, bench/results.md, and the tables of docs/performance.md and the README."""

import argparse
import fnmatch
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from . import machine, report, results, tables
from .comparisons import COMPARISONS, SECTIONS, WEB
from .model import Comparison
from .processes import BENCH, CORES, ROOT, Failure, allow_descriptors
from .rounds import compare
from .workspace import Workspace

# The most that any comparison needs: the floor's table of descriptors counts against the limit.
DESCRIPTORS = 19_000


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="comparisons, groups or patterns like '*-1k'; default: all")
    add("--list", action="store_true", help="list the groups and their comparisons")
    add("--report", action="store_true", help="only write the tables and charts, from the stored results")
    add("--slices", type=int, metavar="N", help="how many turns each gets in a paired comparison; default: 20")
    add("--rounds", type=int, metavar="N", help="how many rounds the other comparisons have; default: 3")
    add("--seconds", type=float, metavar="S", help="the length of such a round; default: 0.5")
    add("--quick", action="store_true", help="only check that everything runs, and write to bench/target/quick")
    add("--no-build", action="store_true", help="use what is already built")
    args = parser.parse_intermixed_args()
    if args.slices is None:
        args.slices = 2 if args.quick else 20
    if args.rounds is None:
        args.rounds = 1 if args.quick else 3
    if args.seconds is None:
        args.seconds = 0.1 if args.quick else 0.5
    if min(args.rounds, args.slices) < 1 or not 0.1 <= args.seconds <= 60:
        parser.error("it takes at least one slice and one round, of 0.1 to 60 seconds")
    return args


def choose(patterns: Sequence[str]) -> list[Comparison]:
    chosen = set() if patterns else {each.name for each in COMPARISONS if not each.by_name_only}
    for pattern in patterns:
        sections = WEB if pattern == "web" else [section for section in SECTIONS if section.name == pattern]
        found = {each.name for section in sections for each in section.comparisons}
        found |= set(fnmatch.filter([each.name for each in COMPARISONS], pattern))
        if not found:
            sys.exit(f"no comparison or group is named {pattern!r} (see bench/run --list)")
        chosen |= found
    return [each for each in COMPARISONS if each.name in chosen]


def build(chosen: Sequence[Comparison]) -> None:
    parts = dict.fromkeys(part for comparison in chosen for part in comparison.needs)
    if subprocess.run([BENCH / "build", *parts]).returncode != 0:
        raise Failure("bench/build failed")


def run_all(chosen: Sequence[Comparison], args: argparse.Namespace, stored: Path) -> list[str]:
    """Returns the names of the comparisons that did not run cleanly."""
    if not args.no_build:
        build(chosen)
    if (busy := machine.busy_cores()) > 0.2:
        print(f"warning: {busy:.1f} cores are busy with other work, which spoils the figures", file=sys.stderr)
    failed, start = [], time.monotonic()
    with tempfile.TemporaryDirectory(prefix="lapio-bench-") as folder:
        work = Workspace(Path(folder), args.seconds, args.quick)
        work.folder.chmod(0o755)
        context = machine.describe(work.folder)
        if not args.names:
            stored.unlink(missing_ok=True)
        for position, comparison in enumerate(chosen, 1):
            minutes, seconds = divmod(int(time.monotonic() - start), 60)
            progress = f"[{position}/{len(chosen)} {minutes}:{seconds:02}]"
            print(progress, comparison.name, end=" ", file=sys.stderr, flush=True)
            result = compare(comparison, work, args.rounds, args.slices, context)
            results.store(stored, comparison.name, result)
            print(outcome(comparison, result), file=sys.stderr)
            if result.failures:
                failed.append(comparison.name)
    print(f"That took {time.monotonic() - start:.0f} s.", file=sys.stderr)
    return failed


def outcome(comparison: Comparison, result: results.Result) -> str:
    cells = (tables.verdict_cells(goal, results.judge(comparison, goal, result)) for goal in comparison.goals)
    return "; ".join(", ".join(filter(None, each)).replace("*", "") for each in cells)


def show(chosen: Sequence[Comparison], stored: results.Results) -> None:
    shown = {each.name: stored[each.name] for each in chosen if each.name in stored}
    blocks = (tables.section_tables(section, shown) for section in SECTIONS)
    print("", *filter(None, blocks), sep="\n\n")


def main() -> None:
    args = arguments()
    chosen = choose(args.names or ["*"] * args.list)
    if args.list:
        for section in SECTIONS:
            if rows := [f"  {each.name:22} {each.title}" for each in section.comparisons if each in chosen]:
                print(section.name, *rows, sep="\n")
        return
    root = BENCH / "target/quick" if args.quick else ROOT
    stored, failed = root / "bench/results.json", []
    stored.parent.mkdir(parents=True, exist_ok=True)
    # So that the servers are ended and the disks unmounted.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    try:
        if not args.report:
            if len(CORES) < 2:
                raise Failure("the comparisons need two cores")
            allow_descriptors(DESCRIPTORS)
            failed = run_all(chosen, args, stored)
        show(chosen, results.load(stored))
    except Failure as failure:
        sys.exit(str(failure))
    except KeyboardInterrupt:
        sys.exit("\ninterrupted: the comparisons that had finished are kept")
    finally:
        report.write(results.load(stored), root)
    if failed:
        sys.exit(f"\nThese failed. To try them again: bench/run {' '.join(failed)}")
