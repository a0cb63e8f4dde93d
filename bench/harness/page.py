"""The short tables of docs/performance.md and the README: lapio beside the best peer on each work."""

import fnmatch
from collections.abc import Iterator

from .comparisons import COMPARISONS, SECTIONS
from .model import Comparison, Goal
from .results import Result, Results, Standing, judge, mean_ratio
from .tables import goal_title, number, table

# Both lists are fixed here, so that no run chooses its own best rows.
# These are variants of a work that is shown, and are themselves shown only where lapio loses.
VARIANTS = """deployed-* https-100k handshake-rsa handshake-resumed loops-* slow-disk-transfer memory-h2-streams
    ask-hello ask-304-large ask-json-log ask-list-large ask-rate-limit client-*10m echo-64-together echo-1000 rt-* fs-*
    proxy-*-large proxy-upload-streamed kv-set priority-* logd-3164 logd-memory* logd-hosts logd-loops
    logd-*-large""".split()
NOT_VARIANTS = """deployed-log-site deployed-epoll-site rt-tcp-bulk-recv rt-tls-bulk-recv rt-relay-call rt-udp-send
    rt-udp-flow-quinn rt-spawn-join rt-timers rt-cross-thread rt-spawn-blocking rt-wal rt-read-random fs-seek-read
    fs-read-4k fs-writes-10 fs-write fs-cold-in-order fs-cold-tree""".split()
README = {
    "http-site": "`lapio serve`: 5,000 small files",
    "h2-site": "the same over HTTP/2",
    "h3-site": "the same over HTTP/3",
    "proxy": "as a reverse proxy",
    "logd-5424": "`lapio logd`: syslog to a file",
    "hello": "a handler of your own",
    "fs-read-4k": "reading a cached file, from tokio",
    "rt-wal": "a log that 64 tasks each sync",
    "echo-64": "a plain TCP echo",
}


def is_variant(name: str) -> bool:
    return name not in NOT_VARIANTS and any(fnmatch.fnmatch(name, pattern) for pattern in VARIANTS)


def is_loss(standing: Standing) -> bool:
    return standing.ratio is not None and round((standing.spread or [standing.ratio])[-1], 2) < 1


def ratio_cell(standing: Standing) -> str:
    """A loss is bold, and a ratio whose interval includes 1 is marked as a tie."""
    if standing.ratio is None:
        return "failed"
    text = f"{standing.ratio:.{0 if standing.ratio >= 10 else 1 if standing.ratio >= 2 else 2}f}×"
    is_win = round((standing.spread or [standing.ratio])[0], 2) > 1
    return f"**{text}**" if is_loss(standing) else text if is_win else f"≈{text}"


def shown_goals(comparison: Comparison, result: Result) -> Iterator[tuple[Goal, Standing]]:
    """The first goal stands for the work, unless only a later one is a loss."""
    judged = [(goal, judge(comparison, goal, result)) for goal in comparison.goals]
    losses = [each for each in judged if is_loss(each[1])]
    for first in judged[:1]:
        if result.failures or (first[1].peer and not is_variant(comparison.name)) or is_loss(first[1]):
            yield first
        if not is_loss(first[1]):
            yield from losses[:1]


def topic(name: str, results: Results) -> str:
    rows = [["Work", "lapio", "Best peer", "Ratio"]]
    for section in (each for each in SECTIONS if each.topic == name):
        for at, goal in enumerate(section.comparisons[0].goals if section.has_mean else []):
            if mean := mean_ratio(section, results, at):
                title = f"Geometric mean of {len(section.comparisons)} everyday works {goal.label}".strip()
                rows.append([title, "", goal.against[0], f"{mean:.2f}×"])
        for comparison in (each for each in section.comparisons if each.name in results):
            result = results[comparison.name]
            for goal, standing in shown_goals(comparison, result):
                own = "" if standing.own is None else f"{number(standing.own)} {goal.metric.unit}"
                peers = [standing.peer or "", *(f"({each} failed)" for each in result.failures)]
                rows.append([goal_title(comparison, goal), own, " ".join(peers).strip(), ratio_cell(standing)])
    return table(rows, padded=False) if rows[1:] else ""


def readme(results: Results) -> str:
    rows = [["Work", "Best peer", "Ratio"]]
    comparisons = {each.name: each for each in COMPARISONS}
    for name in (name for name in README if name in results):
        standing = judge(comparisons[name], comparisons[name].goals[0], results[name])
        rows.append([README[name], standing.peer or "", ratio_cell(standing)])
    return table(rows, padded=False)
