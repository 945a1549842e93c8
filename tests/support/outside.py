"""Real things that tests take from packages: a photo, Debian's arm64 curl, conda-forge's tools."""

import subprocess
from pathlib import Path

from crossdeploy.config.source import Source
from crossdeploy.core.archives import unpack
from crossdeploy.core.files import locked, replacing
from crossdeploy.core.locations import home
from crossdeploy.provision.lock import Lock
from crossdeploy.provision.store import Store


def store():
    return Store(home=home(), lock=Lock(home() / "no.lock"))


def conda_program(spec, name):
    return Path(store().folder(Source(conda=(spec,)), name), "bin", name)


def cat_photo():
    """Chelsea the cat, by Stefan van der Walt (CC0), from the scikit-image wheel."""
    return Path(store().folder(Source(pip="scikit-image==0.25.2"), "test photos"), "skimage/data/chelsea.png")


def debian_arm64_root(*packages):
    """Return these packages of this machine's Debian release, with all that they need, unpacked as a root."""
    root = home() / "test-roots" / "+".join(packages)
    with locked(root.with_name(root.name + ".lock"), "another worker"):
        if not root.exists():
            with replacing(root) as fresh:
                _download(fresh / "apt", packages)
                for deb in sorted(fresh.glob("apt/cache/archives/*.deb")):
                    unpack(deb, fresh / "root")
    return root / "root"


def private_apt(folder, settings):
    """Return the options with which apt keeps its lists and downloads in a folder, not in the system's."""
    for part in ("lists/partial", "cache/archives/partial"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    places = {"Dir::State::Lists": folder / "lists", "Dir::Cache": folder / "cache"}
    return [f"-o{name}={value}" for name, value in (places | settings).items()]


def arm64_apt(folder):
    """The same, for an arm64 system with nothing installed."""
    architecture = dict.fromkeys(("APT::Architecture", "APT::Architectures"), "arm64")
    options = private_apt(folder, architecture | {"Dir::State::status": folder / "status"})
    (folder / "status").touch()
    return options


def _download(folder, packages):
    apt = ["apt-get", "-qq", "-y", *arm64_apt(folder)]
    subprocess.run([*apt, "update"], capture_output=True, check=False)  # other sources may be out of reach
    subprocess.run([*apt, "install", "--download-only", "--no-install-recommends", *packages], check=True)
