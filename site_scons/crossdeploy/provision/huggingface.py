"""Addresses and logins of huggingface.co, found as its own clients find them."""

from __future__ import annotations

import os
from pathlib import Path
from urllib.parse import quote

from crossdeploy.config.source import Source
from crossdeploy.core.errors import UserError

_LOG_IN = "set HF_TOKEN, or run 'hf auth login'"


def _hub() -> str:
    return (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")


def file_address(source: Source) -> str:
    return f"{_hub()}/{source.huggingface}/resolve/{quote(source.revision, safe='')}/{quote(source.file)}"


def _token_file() -> Path:
    home = os.environ.get("HF_HOME") or os.path.join(
        os.environ.get("XDG_CACHE_HOME") or "~/.cache", "huggingface"
    )
    return Path(os.path.expandvars(os.path.expanduser(os.environ.get("HF_TOKEN_PATH") or f"{home}/token")))


def _token() -> tuple[str, str]:
    """Return the token, which may be empty, and where it is kept."""
    for variable in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"):
        if token := os.environ.get(variable, "").strip():
            return token, variable
    file = _token_file()
    if os.environ.get("HF_HUB_DISABLE_IMPLICIT_TOKEN", "").lower() in ("1", "on", "yes", "true"):
        return "", str(file)
    try:
        return file.read_text(encoding="utf-8-sig", errors="replace").strip(), str(file)
    except OSError:
        return "", str(file)


def login_headers() -> dict[str, str]:
    token, kept_in = _token()
    if not (token.isascii() and token.isprintable()):
        raise UserError(f"the token in {kept_in} is not one line of plain text", f"copy it again: {_LOG_IN}")
    return {"Authorization": f"Bearer {token}"} if token else {}


def advice(source: Source) -> dict[int, str]:
    """Return what to do about each status. The hub answers 401 for a name that does not exist, too."""
    page = f"{_hub()}/{source.huggingface}"
    token, kept_in = _token()
    log_in = f"check that the token in {kept_in} is valid and may read it" if token else _LOG_IN
    refused = f"check the name; if the model is gated or private, ask for access at {page}, and {log_in}"
    missing = f"check 'file' and 'revision' against {page}"
    limited = "try again in five minutes" + ("" if token else f"; a login has a higher limit: {_LOG_IN}")
    return {401: refused, 403: refused, 404: missing, 429: limited}
