"""What a comparison is."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

from .workspace import Workspace

# One contestant's figures from one round, by their metric's key.
Sample = dict[str, float]
# Starts a contestant, measures it once, and stops it.
Measure = Callable[[Workspace], Sample]
# Gives a contestant that is already running one short slice of its work.
Turn = Callable[[], Sample]


@dataclass(frozen=True)
class Resident:
    """A contestant that stays up for the whole comparison, and takes turns with the others."""

    start: Callable[[Workspace], AbstractContextManager[Turn]]


@dataclass(frozen=True)
class Metric:
    key: str
    title: str
    more_is_better: bool = False
    short: str = ""  # for `unit`, if the title does not end with one

    @property
    def unit(self) -> str:
        """What follows a figure that stands alone."""
        return self.short or self.title.rpartition(", ")[2].lower()


CPU = Metric("cpu_us", "Server CPU per request, µs")
RATE = Metric("rate", "Requests a second", more_is_better=True, short="requests/s")
PEAK_MEMORY = Metric("peak_mib", "Peak resident memory, MiB", short="MiB")


@dataclass(frozen=True)
class Goal:
    """How the subject is judged. With neither `ratio` nor `most`, its ratio is published without a verdict."""

    metric: Metric
    ratio: float | None = None  # times better than the best peer
    most: float | None = None  # in the metric's own unit
    against: Sequence[str] = ()  # if not every peer
    label: str = ""  # tells a comparison's goals apart
    subject: str | None = None  # if not the comparison's


@dataclass(frozen=True)
class Comparison:
    name: str
    title: str
    contestants: Mapping[str, Measure | Resident]
    needs: Sequence[str]  # parts of bench/build
    goals: Sequence[Goal] = ()
    subject: str = "lapio"
    references: Sequence[str] = ()  # shown, but no peers
    once: bool = False  # for what does not vary between rounds
    by_name_only: bool = False  # too slow for a whole run
    turn_slices: int = 1  # for residents whose turn lasts several slices, and who get fewer turns

    @property
    def is_paired(self) -> bool:
        return all(isinstance(contestant, Resident) for contestant in self.contestants.values())


@dataclass(frozen=True)
class Section:
    """Comparisons that share tables, one for each metric."""

    name: str
    metrics: Sequence[Metric]
    comparisons: Sequence[Comparison]
    has_mean: bool = False  # of the ratios
    title: str = ""
    notes: str = ""  # on its method, for bench/results.md
    topic: str = "web"  # the table of docs/performance.md that it adds to
