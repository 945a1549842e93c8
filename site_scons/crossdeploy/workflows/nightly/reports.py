"""Writes a run's index.json, SHA256SUMS, junit.xml and index.html."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from crossdeploy.bundle.manifest import SUMS, write_sums
from crossdeploy.core import terminal
from crossdeploy.core.files import write_json, write_text
from crossdeploy.core.locations import shown
from crossdeploy.workflows.nightly.index import (
    FORMAT,
    INDEX,
    STATUSES,
    Entry,
    changes,
    fails_the_run,
    first_with_message,
)
from crossdeploy.workflows.nightly.page import render_page

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def write_reports(
    cells: Sequence[Entry],
    out: Path,
    previous: dict[str, Any] | None,
    shard: Sequence[int] = (1, 1),
    matrix: str = "",
    facts: Mapping[str, Any] | None = None,
) -> bool:
    """Return whether the run passed."""
    earlier = {cell["id"]: cell for cell in previous["cells"]} if previous else {}
    for cell in cells if previous else ():
        cell["changes"] = changes(cell, earlier.pop(cell["id"], None))
    passed = not any(map(fails_the_run, cells))
    index = {"format": FORMAT, "shard": list(shard), "matrix": matrix, "passed": passed, "cells": cells}
    index["gone"] = sorted(earlier) if shard[1] == 1 else []
    index["run"] = dict(facts or {})
    write_json(out / INDEX, index)
    archives = (cell["bundle"]["archives"] for cell in cells if "bundle" in cell)
    write_sums(out / SUMS, {name: digest for some in archives for name, digest in some.items()})
    write_text(out / "junit.xml", _junit(cells))
    write_text(out / "index.html", render_page(index))
    _summarise(cells, out)
    return passed


def _junit(cells: Sequence[Entry]) -> str:
    suite = ElementTree.Element("testsuite", name="crossdeploy nightly", tests=str(len(cells)))
    for cell in cells:
        case = ElementTree.SubElement(suite, "testcase", classname=cell["target"], name=cell["id"])
        case.set("time", f"{sum(cell.get('seconds', {}).values()):.1f}")
        kind = "failure" if fails_the_run(cell) else "system-out" if cell["status"] == "passed" else "skipped"
        attributes = {} if kind == "system-out" else {"message": cell["status"]}
        ElementTree.SubElement(case, kind, attributes).text = cell["message"]
    suite.set("failures", str(len(suite.findall("*/failure"))))
    suite.set("skipped", str(len(suite.findall("*/skipped"))))
    ElementTree.indent(suite)
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n'
        + _NOT_XML.sub("?", ElementTree.tostring(suite, "unicode"))
        + "\n"
    )


def _summarise(cells: Sequence[Entry], out: Path) -> None:
    first_with = first_with_message(cells)
    for cell in cells:
        if cell["status"] != "passed":
            optional = " (optional)" if cell["optional"] and cell["status"] == "unavailable" else ""
            terminal.say(f"{cell['status']}{optional}: {cell['id']}")
            if fails_the_run(cell):
                first = first_with[cell["message"]]
                text = cell["message"] if first is cell else f"as for {first['id']}"
                terminal.say("  " + text.replace("\n", "\n  "))
    counts = Counter(cell["status"] for cell in cells)
    totals = ", ".join(f"{counts[status]} {status}" for status in STATUSES if counts[status])
    terminal.say(f"nightly: {totals or 'no cells'}; report: {shown(out / 'index.html')}")
