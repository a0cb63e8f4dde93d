"""Runs one comparison, with the contestants taking turns."""

import contextlib
import sys
import traceback
from collections.abc import Iterator
from functools import partial

from .model import Comparison, Resident, Turn
from .results import Result
from .workspace import Workspace

WARM_UP_SLICES = 3
# The range of fewer values would not be a 95 % interval.
FEWEST_TURNS = 6


def compare(comparison: Comparison, work: Workspace, rounds: int, slices: int, context: dict[str, str]) -> Result:
    """A contestant that fails is recorded as such and has no figures. The others go on."""
    warm_up, count = 0, 1 if comparison.once else rounds
    if comparison.is_paired:
        warm_up = max(1, WARM_UP_SLICES // comparison.turn_slices) * (not work.quick)
        count = max(min(slices, FEWEST_TURNS), slices // comparison.turn_slices)
    result = Result(context | {"Rounds": str(count)})
    turns: dict[str, Turn] = {}

    @contextlib.contextmanager
    def blaming(name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            print(f"\n{name}: {''.join(traceback.format_exception_only(error))}", end="", file=sys.stderr)
            result.failures[name] = type(error).__name__
            result.rounds.pop(name, None)

    with contextlib.ExitStack() as running:
        stacks = {name: contextlib.ExitStack() for name in comparison.contestants}
        for name, contestant in comparison.contestants.items():
            running.enter_context(blaming(name))
            running.enter_context(stacks[name])
            with blaming(name):
                if isinstance(contestant, Resident):
                    turns[name] = stacks[name].enter_context(contestant.start(work))
                else:
                    turns[name] = partial(contestant, work)
        names = list(comparison.contestants)
        for number in range(-warm_up, count):
            # Each round has another contestant first, so that none always follows the same one.
            first = number % len(names)
            for name in (name for name in names[first:] + names[:first] if name not in result.failures):
                with blaming(name), contextlib.ExitStack() as on_failure:
                    on_failure.push(stacks[name])
                    sample = {key: float(f"{value:.4g}") for key, value in turns[name]().items()}
                    on_failure.pop_all()
                    if number >= 0:
                        result.rounds.setdefault(name, []).append(sample)
    return result
