"""Links a model's objects, its description and its labels into the library that the board opens."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from crossdeploy.core.descriptions import engine_files
from crossdeploy.core.files import read_json
from crossdeploy.native.commands import SCRATCH, Word, run_compiler, spell

DESCRIPTION_SOURCE = f"{SCRATCH}/description.c"
# A linker drops a library that nothing refers to.
_NEEDS_ENGINE = """extern const char cd_engine[];
__attribute__((visibility("default"))) const void* const cd_model_engine = cd_engine;
"""


def _text_symbol(name: str, text: bytes) -> str:
    # As numbers, so that no name in a model can end the string.
    numbers = ",".join(map(str, text + b"\0"))
    return f'__attribute__((visibility("default"))) const unsigned char {name}[] = {{{numbers}}};\n'


def link_model(
    out: Path, objects: Path, threads: int, labels: Path | None, argv: Sequence[Word], env: Mapping[str, Word]
) -> None:
    """`argv` links DESCRIPTION_SOURCE; the objects go just before it."""
    description = read_json(objects / "description.json")
    text = json.dumps(description | {"threads": threads}, sort_keys=True)
    source = _text_symbol("cd_model_description", text.encode("ascii"))
    if labels:
        source += _text_symbol("cd_model_labels", labels.read_bytes())
    engine = f"/libcrossdeploy_{description['backend']}.so"
    if engine_files(description) and any(spell(word).endswith(engine) for word in argv):
        source += _NEEDS_ENGINE
    at = argv.index(DESCRIPTION_SOURCE)
    run_compiler(out, [*argv[:at], *sorted(objects.glob("*.o")), *argv[at:]], env, {"description.c": source})
