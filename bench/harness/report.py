"""Writes all that comes from the results: bench/results.md, the charts, and the marked tables of the manual."""

import inspect
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from . import page, tables
from .charts import CHARTS
from .comparisons import SECTIONS
from .processes import ROOT
from .results import Results

INTRODUCTION = """# Benchmark results

`bench/run` writes this file. [Performance](../docs/performance.md) has the summary and the method, and
[the README](README.md#the-peers-settings) the peers' settings. `bench/run NAME` runs the part with that name.
A ratio says how many times better lapio is than the best peer. A target is what lapio's own tuning aims for."""


def save(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def raw_blocks(results: Results, root: Path) -> Iterator[str]:
    yield from (INTRODUCTION, tables.contexts(results))
    for section in SECTIONS:
        yield f"## {section.title or section.name.capitalize()}: `{section.name}`"
        yield inspect.cleandoc(section.notes)
        for chart in (each for each in CHARTS if each.section == section.name):
            if drawing := chart.draw(results):
                save(root / f"bench/charts/{chart.name}.svg", drawing)
                yield f"![{chart.description}](charts/{chart.name}.svg)"
        yield tables.section_tables(section, results) or "Not measured."


def filled(path: Path, blocks: Mapping[str, str]) -> str:
    document = path.read_text()
    for name, block in blocks.items():
        opening, closing = f"<!--bench:{name}-->", f"<!--/bench:{name}-->"
        text = f"{opening}\n\n{block or 'Not measured.'}\n\n{closing}"
        document, found = re.subn(f"{opening}.*?{closing}", lambda _: text, document, flags=re.DOTALL)
        if not found:
            sys.exit(f"{path} lacks the markers {opening} and {closing}: add them, then run bench/run --report")
    return document


def write(results: Results, root: Path) -> None:
    """`root` stands for the project's folder."""
    save(root / "bench/results.md", "\n\n".join(filter(None, raw_blocks(results, root))) + "\n")
    topics = {section.topic: page.topic(section.topic, results) for section in SECTIONS}
    documents = {
        "docs/performance.md": topics | {"machine": tables.contexts(results)},
        "README.md": {"summary": page.readme(results)},
    }
    for name, blocks in documents.items():
        save(root / name, filled(ROOT / name, blocks))
