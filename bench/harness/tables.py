"""The results as Markdown tables."""

from collections.abc import Sequence

from .model import Comparison, Goal, Metric, Section
from .results import Result, Results, Standing, judge, mean_ratio


def number(value: float | None) -> str:
    """At least three significant digits."""
    if value is None:
        return ""
    return f"{value:,.{0 if value >= 100 or value == int(value) else 1 if value >= 10 else 2}f}"


def table(rows: Sequence[Sequence[str]], padded: bool = True) -> str:
    """The first row is the heading. Padding makes it read in a terminal too."""
    if not padded:
        heading, *body = (f"| {' | '.join(row)} |" for row in rows)
        return "\n".join([heading, "|---" * (len(rows[0]) - 1) + "|--:|", *body])
    widths = [max(3, *map(len, column)) for column in zip(*rows)]
    cells = [[row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in rows]
    cells.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def has_target(goal: Goal) -> bool:
    return goal.ratio is not None or goal.most is not None


def goal_title(comparison: Comparison, goal: Goal) -> str:
    return f"{comparison.title}: {goal.label}" if goal.label else comparison.title


def verdict_cells(goal: Goal, standing: Standing) -> list[str]:
    ratio = "" if standing.ratio is None else f"{standing.ratio:.2f}×"
    spread = "{:.2f} to {:.2f}".format(*standing.spread) if standing.spread else ""
    if not has_target(goal):
        return [ratio, spread, "", ""]
    target = f"{goal.ratio:g}×" if goal.most is None else f"at most {number(goal.most)}"
    return [ratio, spread, target, {True: "met", False: "**missed**", None: "unknown"}[standing.met]]


def short_verdict(goal: Goal, standing: Standing) -> str:
    ratio = verdict_cells(goal, standing)[0]
    return f"**{ratio or 'failed'}**" if standing.met is False else ratio


def metric_table(measured: Sequence[tuple[Comparison, Result]], metric: Metric) -> str:
    """A goal that has a subject of its own gets a column, where a miss is bold."""
    names = list(dict.fromkeys(name for comparison, _ in measured for name in comparison.contestants))
    others = list(dict.fromkeys(goal.subject for each, _ in measured for goal in each.goals if goal.subject))
    rows = [[metric.title, *names, "Ratio", "Interval", "Target", "Verdict", *(f"Ratio {name}" for name in others)]]
    for comparison, result in measured:
        goals = {goal.subject: goal for goal in reversed(comparison.goals) if goal.metric == metric}
        goal = goals.pop(None, None)
        if any(result.values(name, metric) for name in names) or (goal and result.failures):
            figures = ["failed" if name in result.failures else number(result.median(name, metric)) for name in names]
            verdict = verdict_cells(goal, judge(comparison, goal, result)) if goal else [""] * 4
            short = {name: short_verdict(each, judge(comparison, each, result)) for name, each in goals.items()}
            rows.append([comparison.title, *figures, *verdict, *(short.get(name, "") for name in others)])
    used = [column for column in zip(*rows) if any(column[1:])]
    return table(list(zip(*used))) if used else ""


def means(section: Section, results: Results) -> str:
    goals = enumerate(section.comparisons[0].goals if section.has_mean else [])
    found = [f"{mean:.2f}× {goal.label}".strip() for at, goal in goals if (mean := mean_ratio(section, results, at))]
    return f"The geometric mean of the {len(section.comparisons)} ratios is {', and '.join(found)}." if found else ""


def section_tables(section: Section, results: Results) -> str:
    measured = [(each, results[each.name]) for each in section.comparisons if each.name in results]
    tables = [metric_table(measured, metric) for metric in section.metrics]
    return "\n\n".join(filter(None, [*tables, means(section, results)]))


def contexts(results: Results) -> str:
    """Where comparisons were run apart, each value that differs is listed."""
    found: dict[str, set[str]] = {}
    for result in results.values():
        for key in ("Hardware", "Kernel", "lapio", "Compiler", "Crates", "Programs", "Date"):
            found.setdefault(key, set()).add(result.context[key])
    rows = [f"| {key} | {'<br>'.join(sorted(values))} |" for key, values in found.items()]
    return "\n".join(["| Measured with | |", "|---|---|", *rows]) if rows else ""
