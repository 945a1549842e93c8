"""Licences that the user must accept before a download. An acceptance is remembered."""

from __future__ import annotations

import sys
from pathlib import Path
from urllib.parse import quote

from crossdeploy.core.errors import Unavailable
from crossdeploy.core.files import write_text

TERMS = {
    "android-sdk": "https://developer.android.com/studio/terms",
    "qnn": "Qualcomm_LICENSE.pdf in the onnxruntime-qnn wheel; docs/npu.md says what it allows",
    "rknn": "https://github.com/airockchip/rknn-toolkit2/blob/master/LICENSE",
}


def _note(home: Path, name: str) -> Path:
    return home / "accepted-licenses" / (quote(name, safe="") + ".txt")


def accept(home: Path, name: str) -> None:
    if not _note(home, name).exists():
        write_text(_note(home, name), TERMS.get(name, name) + "\n")


def require(home: Path, name: str, what: str, place: object, may_ask: bool) -> None:
    if _note(home, name).exists():
        return
    terms = f" ({TERMS[name]})" if name in TERMS else ""
    if may_ask and sys.stdin and sys.stdin.isatty() and sys.stderr.isatty():
        print(f"The {what} is under the licence '{name}'{terms}.", file=sys.stderr)
        print("Accept it and download? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() in ("y", "yes"):
            accept(home, name)
            return
    fix = f"read the licence{terms}, then add accept_licenses={name} to download it"
    raise Unavailable(f"the licence '{name}' has not been accepted", fix, place)
