"""Which results are drawn, and how. A chart is None until there is something to draw."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from . import svg
from .comparisons import echo, slow_disk
from .model import PEAK_MEMORY, Comparison, Metric
from .results import Results
from .tables import number


@dataclass(frozen=True)
class Chart:
    name: str
    section: str
    description: str
    draw: Callable[[Results], str | None]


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
    Chart("overlap", "overlap", "Transfer speed by depth", partial(overlap, slow_disk.OVERLAP.comparisons)),
    Chart("models-throughput", "models", "Throughput of each model", partial(models, echo.TRIPS.title, echo.TRIPS)),
    Chart("models-memory", "models", "Memory of each model", partial(models, PEAK_MEMORY.title, PEAK_MEMORY)),
]
