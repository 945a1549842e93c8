"""Detached signatures in OpenSSH's format, made by `ssh-keygen -Y sign`."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from crossdeploy.core import process
from crossdeploy.core.errors import UserError
from crossdeploy.core.locations import shown
from crossdeploy.core.steps import Built, Step

SUFFIX = ".sig"
FILE_NAMESPACE = "file"
_SIGNED = "signed"
_SECONDS = 600  # a hardware key waits to be touched


def check_key(key: Path, place: object) -> None:
    """Find what can be found before anything is built."""
    if not key.is_file():
        fix = "check the path, or make a key with: ssh-keygen -t ed25519 -f release-key"
        raise UserError(f"there is no signing key {shown(key)}", fix, place)
    if not shutil.which("ssh-keygen"):
        fix = "install OpenSSH 8.1 or later (Debian: openssh-client)"
        raise UserError("signing needs the program ssh-keygen", fix, place)


def plan_signature(name: str, file: Built, key: Path) -> Built:
    step = Step(
        verb="sign",
        subject=name,
        folder=file.step.folder.with_name(f"{file.step.folder.name}-{Path(file.name).name}{SUFFIX}"),
        function="crossdeploy.bundle.signing:sign_archive",
        arguments={"file": file, "key": key},
        cacheable=False,  # a shared cache must not hand out signatures
    )
    return step / (_SIGNED + SUFFIX)


def sign_archive(out: Path, file: Path, key: Path) -> None:
    # ssh-keygen writes the signature beside what it signs.
    (out / _SIGNED).symlink_to(file.absolute())
    sign(out / _SIGNED, key, FILE_NAMESPACE)
    (out / _SIGNED).unlink()


def sign(file: Path, key: Path, namespace: str) -> Path:
    """Return the signature, which is beside the file. A key that ssh-agent holds is used through it."""
    agent = {name: os.environ[name] for name in ("SSH_AUTH_SOCK",) if name in os.environ}
    # Several signatures are made at once, so none may ask for a passphrase.
    env = process.tool_environment(SSH_ASKPASS="false", SSH_ASKPASS_REQUIRE="force", **agent)
    argv = ["ssh-keygen", "-Y", "sign", "-f", os.fspath(key), "-n", namespace, os.fspath(file)]
    result = process.run(argv, env=env, check=False, timeout=_SECONDS)
    if result.returncode:
        raise _refusal(key, result.stderr)
    return file.with_name(file.name + SUFFIX)


def _refusal(key: Path, printed: str) -> UserError:
    text = key.read_bytes()[:65536]
    if b"PRIVATE KEY" not in text:
        cause = (
            "this is not a private key in OpenSSH's format, nor the public half of one that ssh-agent holds"
        )
        fix = "give the file that 'ssh-keygen -t ed25519 -f FILE' writes, without .pub"
    elif "bad permissions" in printed or "too open" in printed:
        cause, fix = "other users can read this key, so ssh-keygen refuses it", f"run: chmod 600 {shown(key)}"
    elif b"\r" in text or not (text.startswith(b"-----") and text.endswith(b"\n")):
        cause = "this key has Windows line ends, text before its first line, or no newline after its last"
        fix = "save it as ssh-keygen wrote it"
    elif "No user exists" in printed:
        cause, fix = "ssh-keygen does not run for a user id that has no name", "add this user to /etc/passwd"
    elif "passphrase" in printed:
        cause, fix = "this key has a passphrase", f"hand it to the agent first: ssh-add {shown(key)}"
    else:
        cause = f"ssh-keygen cannot sign with this key\n{process.tail(printed)}"
        fix = "give sign= another key, or make one with: ssh-keygen -t ed25519 -f release-key"
    return UserError(cause, fix, shown(key))
