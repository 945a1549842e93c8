import subprocess

import pytest


@pytest.fixture(scope="session")
def keys(tmp_path_factory):
    """A folder with the key pairs `release` and `other`, and `signers`, which allows the first."""
    folder = tmp_path_factory.mktemp("keys")
    for name in ("release", "other"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True)
    (folder / "signers").write_text("maker " + (folder / "release.pub").read_text())
    return folder
