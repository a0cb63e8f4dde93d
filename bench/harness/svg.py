"""Bar and line charts. They have no background, and every colour is a mid-tone that reads on white and on black."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape

WIDTH, ROW = 760, 22
INK, GRID = "#7a828c", 'stroke="#7a828c" stroke-opacity=".25"'
BLUE, ORANGE = "#2f81f7", "#db6d28"
PALETTE = [INK, "#e5534b", "#b08800", "#bf5fc7", "#8b74f0", "#2da44e", ORANGE, "#1b9aaa", BLUE]


@dataclass(frozen=True)
class Bar:
    label: str
    value: float
    text: str
    colour: str = BLUE
    heading: str = ""  # starts a group


@dataclass(frozen=True)
class Point:
    value: float
    hollow: bool = False


def text(x: float, y: float, words: str, anchor: str = "start", extra: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y + 4:.0f}" text-anchor="{anchor}" {extra}>{escape(words)}</text>'


def line(x1: float, y1: float, x2: float, y2: float, style: str = GRID) -> str:
    return f'<path d="M{x1:.0f} {y1:.0f}L{x2:.0f} {y2:.0f}" {style}/>'


def document(title: str, note: str, height: float, body: Sequence[str]) -> str:
    size = f'width="{WIDTH}" height="{height:.0f}" viewBox="0 0 {WIDTH} {height:.0f}"'
    font = 'font-family="system-ui,Helvetica,Arial,sans-serif" font-size="13"'
    heading = [text(0, 12, title, extra='font-size="15" font-weight="bold"'), text(0, 33, note, extra='font-size="12"')]
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font} fill="{INK}" role="img">'
    return "\n".join([opening, f"<title>{escape(title)}</title>", *heading, *body, "</svg>\n"])


def bars(title: str, note: str, rows: Sequence[Bar], mark: float) -> str:
    """`mark` is a value to draw a line at."""
    left = 20 + 7 * max(len(row.label) for row in rows)
    room = WIDTH - left - 16 - 7.5 * max(len(row.text) for row in rows)
    most = max(mark, *(row.value for row in rows))

    def across(value: float) -> float:
        return left + room * value / most

    body, y = [], 40.0
    for row in rows:
        y += ROW
        if row.heading:
            body.append(text(0, y + 4, row.heading, extra='font-weight="bold"'))
            y += ROW + 4
        size = f'width="{across(row.value) - left:.0f}" height="14" rx="2"'
        body += [
            text(left - 10, y, row.label, "end"),
            f'<rect x="{left:.0f}" y="{y - 7:.0f}" {size} fill="{row.colour}"/>',
            text(across(max(row.value, mark)) + 8, y, row.text),
        ]
    body.append(line(across(mark), 50, across(mark), y + 12, f'stroke="{INK}" stroke-width="1.5"'))
    return document(title, note, y + ROW, body)


def lines(title: str, note: str, steps: Sequence[str], series: Mapping[str, Sequence[Point | None]]) -> str:
    """Evenly spaced steps along, a logarithmic scale up, and each line's name at its end."""
    left, right, top, bottom = 70, WIDTH - 190, 60, 340
    values = [point.value for points in series.values() for point in points if point]
    round_numbers = [digit * 10.0**power for power in range(-3, 10) for digit in (1, 2, 5)]
    low = max(tick for tick in round_numbers if tick <= min(values))
    high = min(tick for tick in round_numbers if tick > max(values))

    def across(step: int) -> float:
        return left + (right - left) * step / (len(steps) - 1)

    def up(value: float) -> float:
        return bottom - (bottom - top) * math.log(value / low) / math.log(high / low)

    body = [text(across(step), bottom + 18, label, "middle") for step, label in enumerate(steps)]
    for tick in (tick for tick in round_numbers if low <= tick <= high):
        body += [line(left, up(tick), right, up(tick)), text(left - 10, up(tick), f"{tick:,.10g}", "end")]
    ends = []
    for (name, points), colour in zip(series.items(), PALETTE, strict=True):
        placed = [(across(step), up(point.value), point.hollow) for step, point in enumerate(points) if point]
        for (x1, y1, _), (x2, y2, hollow) in zip(placed, placed[1:]):
            dashes = ' stroke-dasharray="3 5"' if hollow else ""
            body.append(line(x1, y1, x2, y2, f'stroke="{colour}" stroke-width="2"{dashes}'))
        for x, y, hollow in placed:
            fill = "none" if hollow else colour
            body.append(f'<circle cx="{x:.0f}" cy="{y:.0f}" r="3" stroke="{colour}" fill="{fill}"/>')
        ends += [(y, x, name, colour) for x, y, _ in placed[-1:]]
    label_y = -math.inf
    for rank, (y, x, name, colour) in enumerate(sorted(ends)):
        label_y = min(max(y, label_y + 16), bottom - 16 * (len(ends) - rank - 1))
        body.append(line(x + 6, y, right + 24, label_y, f'stroke="{colour}" stroke-opacity=".5"'))
        body.append(text(right + 28, label_y, name, extra=f'style="fill:{colour}"'))
    return document(title, note, bottom + 32, body)
