"""The report as one HTML page that loads nothing else and reads without JavaScript."""

import base64
import hashlib
import html
from collections.abc import Iterator, Sequence
from importlib.resources import files

from webhook.audit.report import Period, Report, Row, Section, sections
from webhook.model.text import printable

_LANES = (
    ("requests", "Requests"),
    ("denied", "Denied"),
    ("would_deny", "Would be denied"),
    ("failed_open", "Let through"),
    ("rewritten", "Rewritten"),
)
_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60), ("second", 1))
# So that a few periods do not make bars as wide as the page.
_MIN_BARS = 24


def render(report: Report, sources: Sequence[str]) -> str:
    """ASCII only, so that it survives any shell's redirection."""
    style, script = (files(__package__).joinpath(name).read_text() for name in ("page.css", "page.js"))
    # A second line of defence: even markup that got in could neither run nor load anything.
    policy = f"default-src 'none'; style-src '{_digest(style)}'; script-src '{_digest(script)}'"
    span = f"{_time(report.first)} to {_time(report.last)} UTC" if report.first else "No request matches"
    parts = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>pullguard audit</title><style>{style}</style></head><body>",
        f'<h1>pullguard audit</h1><p class="quiet">{span}, from {_text(", ".join(sources))}</p>',
        *(f'<p class="note">{_text(note)}</p>' for note in report.notes),
        *_totals(report),
        *_timeline(report),
        *(part for section, _, rows in sections(report) if rows for part in _table(section, rows)),
        f"<script>{script}</script></body></html>",
    ]
    return "\n".join(parts).encode("ascii", "xmlcharrefreplace").decode()


def _totals(report: Report) -> Iterator[str]:
    totals = report.totals
    dry_runs = f", {totals.dry_runs:,} of them dry runs" if totals.dry_runs else ""
    yield f'<nav><a class="requests"><b>{totals.requests:,}</b>Requests{dry_runs}</a>'
    for section, total, rows in sections(report):
        attributes = f'class="{section.name}" href="#{section.name}"' if rows else 'class="quiet"'
        yield f"<a {attributes}><b>{total:,}</b>{section.title}</a>"
    yield "</nav>"


def _timeline(report: Report) -> Iterator[str]:
    periods = report.timeline
    if not periods:
        return
    unit, size = next(item for item in _UNITS if report.period_seconds % item[1] == 0)
    count = report.period_seconds // size
    scale = f"Each bar is {count} {unit}{'s' * (count > 1)}, and each line has its own scale."
    yield f'<section id="timeline"><h2>Timeline</h2><p class="quiet">{scale}</p><div class="lanes">'
    for name, title in _LANES:
        yield from _lane(name, title, periods)
    width = max(len(periods), _MIN_BARS)
    yield '<span></span><svg class="axis" aria-hidden="true">'
    for index in range(0, min(len(periods), width * 7 // 8), -(-width // 5)):
        yield f'<text x="{index / width:.2%}" y="14">{_time(periods[index].start)}</text>'
    yield "</svg></div></section>"


def _lane(name: str, title: str, periods: list[Period]) -> Iterator[str]:
    counts: list[int] = [getattr(period, name) for period in periods]
    peak = max(counts)
    yield f'<span>{title}<small class="quiet">peak {peak:,}</small></span>'
    yield (
        f'<svg class="{name}" role="img" aria-label="{title} over time" '
        f'viewBox="0 0 {max(len(periods), _MIN_BARS)} 100" preserveAspectRatio="none">'
    )
    for index, (period, count) in enumerate(zip(periods, counts, strict=True)):
        if count:
            height = max(100 * count / peak, 4)
            yield (
                f'<rect x="{index}" y="{100 - height:.1f}" width="0.85" height="{height:.1f}">'
                f"<title>{_time(period.start)}: {count:,}</title></rect>"
            )
    yield "</svg>"


def _table(section: Section, rows: list[Row]) -> Iterator[str]:
    columns = ("requests", *section.keys, "first", "last", *section.details)
    yield f'<section id="{section.name}"><h2>{section.title}</h2><div class="scroll"><table><thead><tr>'
    for column in columns:
        label = f"last {column}" if column in section.details else column
        order = ' aria-sort="descending"' if column == "requests" else ""
        yield f'<th scope="col" class="{column}"{order}><button>{label.capitalize()}</button></th>'
    yield "</tr></thead><tbody>"
    for row in rows:
        cells = (f'<td class="{column}">{_cell(column, row[column])}</td>' for column in columns)
        yield f"<tr>{''.join(cells)}</tr>"
    yield "</tbody></table></div></section>"


def _cell(column: str, value: str | int) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    return _time(value) if column in ("first", "last") else _text(value)


def _time(timestamp: str | None) -> str:
    return (timestamp or "").replace("T", " ").removesuffix("Z")


def _text(text: str) -> str:
    return html.escape(printable(text))


def _digest(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"
