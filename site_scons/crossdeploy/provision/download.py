"""Downloads one file against its SHA-256, with progress, retries and resumption."""

from __future__ import annotations

import contextlib
import re
import shutil
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from crossdeploy.core import terminal
from crossdeploy.core.digests import file_digest
from crossdeploy.core.errors import Unavailable, UserError
from crossdeploy.core.files import PARTIAL, locked

ATTEMPTS = 4
TIMEOUT_SECONDS = (15, 300)  # to connect, and between two packets
_WORTH_RETRYING = {408, 425, 429, 500, 502, 503, 504}
MAX_WAIT_SECONDS = 330  # for one file; huggingface.co counts requests in windows of five minutes
_LOG_IN = "the server wants a login: check the address, and the entry for its host in ~/.netrc"
_ADVICE = {401: _LOG_IN, 403: _LOG_IN, 404: "check the address", 429: "try again later"}


class _Failure(NamedTuple):
    reason: str
    status: int = 0


def is_whole(path: Path, sha256: str) -> bool:
    return path.is_file() and file_digest(path) == sha256


def download(
    url: str, sha256: str, path: Path, place: object, headers: Mapping[str, str], advice: Mapping[int, str]
) -> None:
    """Make `path` the file with this digest. Safe to interrupt, and to run twice at once.

    `advice` says what to do about an HTTP status, where the caller knows the server.
    """
    with locked(path.with_name(".lock"), f"another download of {path.name}"):
        if is_whole(path, sha256):
            return
        partial = path.with_name(path.name + PARTIAL)
        resumed = partial.exists()
        terminal.announce("download", path.name)
        _transfer(url, partial, place, headers, advice)
        if resumed and not is_whole(partial, sha256):
            partial.unlink()
            _transfer(url, partial, place, headers, advice)
        found = file_digest(partial)
        if found != sha256:
            partial.unlink()
            raise checksum_mismatch(without_password(url), sha256, found, place)
        partial.replace(path)


def checksum_mismatch(what: str, expected: str, found: str, place: object) -> UserError:
    return UserError(
        f"checksum mismatch for {what}\n    expected {expected}\n    got      {found}",
        "the file has changed or is damaged; change 'sha256' only if you trust where it comes from",
        place,
    )


def without_password(url: str) -> str:
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()


def _transfer(
    url: str, partial: Path, place: object, headers: Mapping[str, str], advice: Mapping[int, str]
) -> None:
    if url.startswith("file://"):
        original = Path(unquote(urlsplit(url).path))
        copied = original.is_file() and shutil.copyfile(original, partial)
        failure = None if copied else _Failure("no such file", 404)
    else:
        failure = _request_with_retries(url, partial, headers)
    if failure:
        first = {**_ADVICE, **advice}.get(failure.status, "try again where it can be reached")
        raise Unavailable(
            f"cannot download {without_password(url)}: {failure.reason}",
            f"{first}\nor name a copy with mirror=FROM=TO, or save the file as\n"
            + str(partial).removesuffix(PARTIAL),
            place,
        )


def _request_with_retries(url: str, partial: Path, headers: Mapping[str, str]) -> _Failure | None:
    """Attempts that brought bytes are not counted as failures."""
    import requests

    failures = most = 0
    waited = 0.0
    while True:
        pause = 0.0
        try:
            _request(url, partial, headers)
            return None
        except requests.HTTPError as error:
            assert error.response is not None
            status = error.response.status_code
            failure = _Failure(f"the server answered {status} {error.response.reason}".strip(), status)
            if status not in _WORTH_RETRYING:
                return failure
            pause = _pause_asked_for(error.response.headers) or (2.0 * 4**failures if status == 429 else 0)
        except requests.exceptions.SSLError:
            return _Failure("the server's certificate is not trusted")
        except requests.RequestException as error:
            late = isinstance(error, requests.Timeout)
            failure = _Failure("no answer in time" if late else "the connection failed")
        size = partial.stat().st_size if partial.exists() else 0
        if size <= most:
            failures += 1
        most = max(most, size)
        waited += pause
        if waited > MAX_WAIT_SECONDS:
            return failure._replace(reason=f"{failure.reason}, and asks for a pause of {pause:.0f} s")
        if failures == ATTEMPTS:
            return failure
        if pause:
            terminal.announce("wait", f"{pause:.0f} s, since {failure.reason}")
        time.sleep(pause or 0.125 * 2**failures)


def _pause_asked_for(headers: Mapping[str, str]) -> float:
    """Return the seconds in Retry-After, which may be a date, or else until RateLimit's window ends."""
    from email.utils import parsedate_to_datetime

    after = headers.get("Retry-After", "").strip()
    if re.fullmatch(r"[0-9]+", after):
        return float(after)
    with contextlib.suppress(ValueError, OverflowError):
        return max(parsedate_to_datetime(after).timestamp() - time.time(), 0)
    window = re.search(r"\br\s*=\s*0\s*;\s*t\s*=\s*([0-9]+)", headers.get("RateLimit", ""))
    return float(window[1]) + 1 if window else 0  # the count is rounded down


def _request(url: str, partial: Path, headers: Mapping[str, str]) -> None:
    import requests

    have = partial.stat().st_size if partial.exists() else 0
    asked = {**headers, "Accept-Encoding": "identity", **({"Range": f"bytes={have}-"} if have else {})}
    with requests.get(url, headers=asked, stream=True, timeout=TIMEOUT_SECONDS) as response:
        if have and response.status_code == 416:  # nothing is left to send
            return
        response.raise_for_status()
        have = have if response.status_code == 206 else 0
        length = response.headers.get("Content-Length", "")
        label = partial.name.removesuffix(PARTIAL)
        with (
            partial.open("ab" if have else "wb") as file,
            terminal.Progress(label, have + int(length) if length.isdigit() else 0) as progress,
        ):
            progress.advance(have)
            for chunk in response.iter_content(1 << 16):
                progress.advance(file.write(chunk))
