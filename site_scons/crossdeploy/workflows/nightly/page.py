"""The nightly report: one page, with no script and nothing to fetch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any
from urllib.parse import quote

from crossdeploy.bundle.tree import render_tree
from crossdeploy.core.terminal import size_text
from crossdeploy.workflows.nightly.index import (
    STATUSES,
    Entry,
    duration_text,
    fails_the_run,
    first_with_message,
)

_PARTS = ("models", "libraries", "programs", "other")
_MARKS = {"passed": "✓", "not run": "○", "unavailable": "∅", "failed": "✗"}


class _Html(str):
    """Text that is markup already. All other text is escaped."""


def _tag(name: str, *children: str, **attributes: str) -> _Html:
    opening = "".join(f' {key.rstrip("_")}="{escape(value)}"' for key, value in attributes.items())
    inner = "".join(child if isinstance(child, _Html) else escape(child) for child in children)
    return _Html(f"<{name}{opening}>{inner}</{name}>")


def _list(items: Iterable[str]) -> _Html:
    return _tag("ul", *(_tag("li", item) for item in items))


def render_page(index: Mapping[str, Any]) -> str:
    cells = index["cells"]
    counts = Counter(cell["status"] for cell in cells)
    title = f"Nightly build {'passed' if index['passed'] else 'failed'}"
    shard = " (shard {}/{})".format(*index["shard"]) if index["shard"][1] > 1 else ""
    totals = " · ".join(f"{counts[status]} {status}" for status in STATUSES if counts[status])
    gone = [_tag("p", "No longer in the matrix: " + ", ".join(index["gone"]))] if index["gone"] else []
    worst_first = sorted(cells, key=lambda cell: not fails_the_run(cell))
    first_with = first_with_message(cells)
    head = _tag(
        "head",
        _Html('<meta charset="utf-8"><meta name="viewport" content="width=device-width">'),
        _Html('<link rel="icon" href="data:,">'),
        _tag("title", title),
        _tag("style", _Html(Path(__file__).with_name("page.css").read_text(encoding="utf-8"))),
    )
    body = _tag(
        "body",
        _tag("h1", title + shard),
        _tag("p", totals),
        *_run(index.get("run")),
        _matrix(cells),
        *gone,
        *(_section(cell, first_with[cell["message"]]) for cell in worst_first),
    )
    return f"<!doctype html>\n{_tag('html', head, body, lang='en')}\n"


def _run(facts: Mapping[str, Any] | None) -> list[_Html]:
    if not facts:
        return []
    commit = facts["commit"] and f"commit {facts['commit']}"
    parts = (commit, f"started {facts['date']}", f"took {duration_text(facts['seconds'])}")
    return [_tag("p", " · ".join(filter(None, parts)))]


def _badge(cell: Entry) -> _Html:
    style = "bad" if fails_the_run(cell) else "good" if cell["status"] == "passed" else "idle"
    return _tag("span", f"{_MARKS[cell['status']]} {cell['status']}", class_=f"badge {style}")


def _column(cell: Entry) -> tuple[str, str]:
    heading = " ".join(filter(None, (cell.get("name"), cell["model"]))) or "runtime"
    return heading, " ".join(filter(None, (cell["backend"], cell["precision"])))


def _matrix(cells: Sequence[Entry]) -> _Html:
    models = list(dict.fromkeys(_column(cell)[0] for cell in cells))
    columns = sorted(dict.fromkeys(map(_column, cells)), key=lambda column: models.index(column[0]))
    at = {(cell["target"], _column(cell)): cell for cell in cells}

    def square(cell: Entry | None) -> _Html:
        if not cell:
            return _tag("td")
        notes = [size_text(cell["bundle"]["size"])] if "bundle" in cell else ["optional"] * cell["optional"]
        notes += ["changed"] * bool(cell.get("changes"))
        return _tag(
            "td", _tag("a", _badge(cell), _tag("small", " · ".join(notes)), href="#" + quote(cell["id"]))
        )

    header = _tag(
        "tr", _tag("td"), *(_tag("th", model, _tag("small", more), scope="col") for model, more in columns)
    )
    rows = [
        _tag("tr", _tag("th", target, scope="row"), *(square(at.get((target, column))) for column in columns))
        for target in dict.fromkeys(cell["target"] for cell in cells)
    ]
    return _tag("div", _tag("table", header, *rows), class_="matrix")


def _section(cell: Entry, first: Entry) -> _Html:
    """`first` is the first cell on the page with the same message."""
    parts = [_tag("h2", cell["id"], " ", _badge(cell))]
    bundle = cell.get("bundle")
    heading = [_tag("h3", "Agreement with the reference")] if bundle else []
    if first is cell or cell["status"] == "passed":
        parts += [*heading, _tag("pre", cell["message"])]
    else:
        parts.append(
            _tag("p", "For the same reason as ", _tag("a", first["id"], href="#" + quote(first["id"])))
        )
    if seconds := cell.get("seconds"):
        times = (f"{stage} {duration_text(taken)}" for stage, taken in seconds.items())
        parts.append(_tag("p", "Time: " + ", ".join(times)))
    if bundle:
        parts += [_tag("p", notice, class_="notice") for notice in bundle["notices"]]
        link = _tag("a", bundle["archive"], href=quote(bundle["archive"]))
        parts += [
            _tag("h3", "Size"),
            _tag("p", link, f" is {size_text(bundle['size'])}. Unpacked:"),
            *_sizes(bundle["parts"]),
        ]
    if "changes" in cell:
        parts += [_tag("h3", "Since the earlier run"), _list(cell["changes"] or ["nothing has changed"])]
    if bundle:
        if bundle["waivers"]:
            waived = (f"{w['file']}: {w['check']} {w['subject']} ({w['reason']})" for w in bundle["waivers"])
            parts += [_tag("h3", "Waived findings"), _list(waived)]
        parts.append(
            _tag("details", _tag("summary", "Library tree"), _tag("pre", render_tree(bundle["libraries"])))
        )
    return _tag("section", *parts, id=cell["id"])


def _sizes(sizes: Mapping[str, int]) -> list[_Html]:
    present = [part for part in _PARTS if sizes.get(part)]
    bar = _tag(
        "div",
        *(_tag("i", class_=part, style=f"flex-grow:{int(sizes[part])}") for part in present),
        class_="bar",
    )
    keys = (_tag("span", _tag("i", class_=part), f"{part} {size_text(sizes[part])}") for part in present)
    return [bar, _tag("p", *keys, class_="legend")]
