"""The entry point inside a framework's environment, which has none of our dependencies."""

from __future__ import annotations

import importlib
import json
import re
import sys
from pathlib import Path

from crossdeploy.core.errors import UserError
from crossdeploy.model.user_code import local_imports


def main() -> None:
    module, action, arguments, answer_file = json.loads(sys.argv[1])
    answer: dict[str, object]
    try:
        getattr(importlib.import_module(module), action)(**{k: v and Path(v) for k, v in arguments.items()})
        answer = {"also_read": list(map(str, local_imports()))}
    except UserError as error:
        answer = {"cause": error.cause, "fix": error.fix, "place": str(error.place)}
    except Exception as error:
        text = " ".join(re.sub(r"\x1b\[[\d;]*m", "", str(error.__cause__ or error)).split())
        answer = {"cause": f"cannot {action} this model: {type(error).__name__}: {text[:800]}"}
    Path(answer_file).write_text(json.dumps(answer))


if __name__ == "__main__":
    main()
