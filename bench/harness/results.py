"""The stored figures, and how they are judged."""

import json
import math
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path

from .model import Comparison, Goal, Metric, Sample, Section


@dataclass
class Result:
    """One comparison's figures. All come from the same run, which `context` describes."""

    context: dict[str, str]
    rounds: dict[str, list[Sample]] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    def values(self, contestant: str, metric: Metric) -> list[float]:
        return [sample[metric.key] for sample in self.rounds.get(contestant, []) if metric.key in sample]

    def median(self, contestant: str, metric: Metric) -> float | None:
        values = self.values(contestant, metric)
        return statistics.median(values) if values else None


Results = dict[str, Result]


def load(path: Path) -> Results:
    stored = json.loads(path.read_text()) if path.exists() else {}
    return {name: Result(**fields) for name, fields in stored.items()}


def store(path: Path, name: str, result: Result) -> None:
    """Keeps the others. Each has a line of its own, so that a diff shows which were run again."""
    results = load(path) | {name: result}
    lines = [f"{json.dumps(key)}: {json.dumps(asdict(results[key]))}" for key in sorted(results)]
    draft = path.with_suffix(".tmp")
    draft.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    draft.replace(path)


@dataclass(frozen=True)
class Standing:
    """Where the subject stands on one goal. `met` is None without a target, or if a peer's failure leaves it open."""

    own: float | None = None
    peer: str | None = None
    best: float | None = None
    ratio: float | None = None  # above one, the subject is better
    spread: tuple[float, float] | None = None  # see `interval`
    met: bool | None = None


def interval(values: list[float]) -> tuple[float, float] | None:
    """The 95 % interval of the median. With fewer than nine values it is their whole range."""
    ordered = sorted(values)
    outside = max(0, math.floor(len(values) / 2 - 0.98 * math.sqrt(len(values)) - 0.5))
    return (ordered[outside], ordered[-1 - outside]) if len(values) > 1 else None


def judge(comparison: Comparison, goal: Goal, result: Result) -> Standing:
    judged = goal.subject or comparison.subject
    metric, own = goal.metric, result.median(judged, goal.metric)
    if own is None:
        return Standing(met=False if judged in result.failures else None)
    within_limit = None if goal.most is None else own <= goal.most
    names = goal.against or [
        name for name in comparison.contestants if name != judged and name not in comparison.references
    ]
    peers = {name: median for name in names if (median := result.median(name, metric)) is not None}
    if not peers:
        return Standing(own, met=within_limit)

    def times_better(subject: float, other: float) -> float:
        above, below = (subject, other) if metric.more_is_better else (other, subject)
        return max(above, 1e-9) / max(below, 1e-9)

    # The machine's speed drifts within seconds, so each figure is compared with the peer's of the same round.
    owns = result.values(judged, metric)
    ratios = {name: list(map(times_better, owns, result.values(name, metric))) for name in peers}
    peer = min(peers, key=lambda name: statistics.median(ratios[name]))
    ratio = statistics.median(ratios[peer])
    met = within_limit
    if goal.ratio is not None:
        met = False if ratio < goal.ratio else True if len(peers) == len(names) else None
    return Standing(own, peer, peers[peer], ratio, interval(ratios[peer]), met)


def mean_ratio(section: Section, results: Results, goal: int = 0) -> float | None:
    """The geometric mean over one goal of each comparison, if all of them have a ratio."""
    ratios = [
        each.name in results and judge(each, each.goals[goal], results[each.name]).ratio for each in section.comparisons
    ]
    return statistics.geometric_mean(map(float, filter(None, ratios))) if all(ratios) else None
