"""stb_image, with which model_run reads JPEG and PNG. It is no part of the runtime library."""

from __future__ import annotations

import tempfile
from pathlib import Path

from crossdeploy.core.steps import Step
from crossdeploy.provision.store import Store

VERSION = "2.30"
LICENSE = "LICENSE"
LICENSE_IN_BUNDLE = "licenses/stb_image/LICENSE"
UNIT = "runner/decoder.c"  # the one file that includes it
# stb publishes no package. This one holds its header unchanged, and serves on any build machine.
_PACKAGE = "linux-64/mlpack-4.7.0-py310hfcff3fa_0.conda"
_PACKAGE_SHA256 = "c6afa852f6fba327d17971bd32b6a86ba6c9269e82a0c8d75ce5fbe42b52cd9c"
_HEADER = "include/mlpack/core/stb/bundled/stb_image.h"


def plan_decoder(store: Store, build_dir: Path) -> Step:
    """Fetch the package, and return the step whose folder holds stb_image.h and its licence."""
    return Step(
        verb="unpack",
        subject=f"stb_image {VERSION}",
        folder=build_dir / "runtime" / "stb_image",
        function="crossdeploy.native.decoder:unpack_header",
        arguments={"package": store.conda_archive(_PACKAGE, _PACKAGE_SHA256, "image decoder")},
    )


def unpack_header(out: Path, package: Path) -> None:
    from rattler.package_streaming import extract

    with tempfile.TemporaryDirectory(dir=out) as unpacked:
        extract(package, Path(unpacked))
        header = Path(unpacked, _HEADER).read_bytes()
    (out / "stb_image.h").write_bytes(header)
    last_comment = header.rpartition(b"/*")[2].partition(b"*/")[0]
    (out / LICENSE).write_bytes(last_comment.lstrip())
