"""Which results are drawn, and how. A chart is None until there is something to draw."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from . import svg
from .comparisons import COMPARISONS, echo, everyday, slow_disk
from .model import PEAK_MEMORY, Comparison, Metric
from .results import Results, judge, mean_ratio
from .tables import goal_title, number

# One row for each kind of work. It is fixed here, so that no run chooses its own best rows.
HEADLINE = {
    "The runtime": """echo-64 rt-tcp-bulk-recv rt-tls-bulk-send rt-relay-call rt-udp-send rt-spawn-join rt-timers
        rt-cross-thread rt-spawn-blocking rt-child rt-wal rt-read-random rt-copy-tree direct-reads echo-10000""",
    "The servers": """http-1k http-site http-100k http-close http-10m https-1k h2-site handshake-full proxy hello
        local-disk-transfer logd-5424""",
}


@dataclass(frozen=True)
class Chart:
    name: str
    section: str
    description: str
    draw: Callable[[Results], str | None]


def headline(results: Results) -> str | None:
    def bar(label: str, ratio: float, peer: str | None) -> svg.Bar:
        return svg.Bar(label, ratio, f"{ratio:.2f}× {peer}", svg.BLUE if round(ratio, 2) >= 1 else svg.ORANGE)

    comparisons, rows = {each.name: each for each in COMPARISONS}, []
    for heading, names in HEADLINE.items():
        group = []
        if "rt-" in names and (mean := mean_ratio(everyday.EVERYDAY, results)):
            group.append(bar(f"Geometric mean of {len(everyday.EVERYDAY.comparisons)} everyday works", mean, "tokio"))
        for comparison in (comparisons[name] for name in names.split() if name in results):
            goal = comparison.goals[0]
            standing = judge(comparison, goal, results[comparison.name])
            if standing.ratio is not None:
                group.append(bar(goal_title(comparison, goal), standing.ratio, standing.peer))
        rows += [*(replace(first, heading=heading) for first in group[:1]), *group[1:]]
    note = "Work per second of CPU, unless a row names another measure. The line is the peer; the scale is logarithmic."
    return svg.bars("lapio against its peers", note, rows, mark=1, logarithmic=True) if rows else None


def overlap(comparisons: Sequence[Comparison], results: Results) -> str | None:
    rows = []
    for comparison in (each for each in comparisons if each.name in results):
        speeds = {way: results[comparison.name].median(way, slow_disk.SPEED) for way in comparison.contestants}
        for way, speed in speeds.items():
            if speed and (in_turn := speeds["in turn"]):
                colour = svg.BLUE if way.startswith("depth") else svg.INK
                heading = comparison.title if way == "in turn" else ""
                text = f"{speed / in_turn:.2f}×, {number(speed)} MiB/s"
                rows.append(svg.Bar(way, speed / in_turn, text, colour, heading))
    note = "Speed as a multiple of reading and sending in turn. Depth is the number of reads in flight."
    return svg.bars("Sending a file", note, rows, mark=1) if rows else None


def models(title: str, metric: Metric, results: Results) -> str | None:
    def point(model: str, comparison: Comparison, connections: int) -> svg.Point | None:
        if (result := results.get(comparison.name)) and (value := result.median(model, metric)):
            return svg.Point(value, hollow=result.median(model, echo.SERVED) != connections)
        return None

    steps = list(zip(echo.MODELS.comparisons, echo.MODEL_CONNECTIONS))
    series = {model: [point(model, *step) for step in steps] for model in echo.CLASSICS}
    if not any(any(points) for points in series.values()):
        return None
    note = "Echo of 1 KiB on one core. A dashed line leaves connections unanswered."
    return svg.lines(title, note, [comparison.title for comparison, _ in steps], series)


CHARTS = [
    Chart("headline", "summary", "lapio against its peers", headline),
    Chart("overlap", "overlap", "Transfer speed by depth", partial(overlap, slow_disk.OVERLAP.comparisons)),
    Chart("models-throughput", "models", "Throughput of each model", partial(models, echo.TRIPS.title, echo.TRIPS)),
    Chart("models-memory", "models", "Memory of each model", partial(models, PEAK_MEMORY.title, PEAK_MEMORY)),
]
