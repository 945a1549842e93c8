"""Real things that tests take from packages: a photo, Debian's arm64 curl, conda-forge's tools."""

from pathlib import Path

from crossdeploy.config.source import Apt, Source
from crossdeploy.core.archives import unpack
from crossdeploy.core.files import locked, replacing
from crossdeploy.core.locations import home
from crossdeploy.provision.debian import Packages
from crossdeploy.provision.lock import Lock
from crossdeploy.provision.store import Store


def store():
    return Store(home=home(), lock=Lock(home() / "no.lock"))


def conda_program(spec, name):
    return Path(store().folder(Source(conda=(spec,)), name), "bin", name)


def cat_photo():
    """Chelsea the cat, by Stefan van der Walt (CC0), from the scikit-image wheel."""
    return Path(store().folder(Source(pip="scikit-image==0.25.2"), "test photos"), "skimage/data/chelsea.png")


def debian_packages(*names, architecture="arm64", suites=("bookworm",), only=lambda name: True):
    """Return the .deb files of these packages and of all that they need, or of those that `only` picks."""
    packages = _packages(names, architecture, suites)
    return [packages.download(file) for file in packages.pins() if only(file["name"])]


def debian_source(file, sha256):
    """Return a project's own release archive, of which Debian keeps a copy."""
    pin = {"name": file, "version": "", "file": f"pool/main/{file}", "sha256": sha256}
    return _packages((), "arm64", ("bookworm",)).download(pin)


def _packages(names, architecture, suites):
    apt = Apt(suites=tuple(suites), packages=tuple(names))
    return Packages(store(), apt, architecture, "packages for a test", for_building=False)


def debian_root(*names, architecture, suite):
    """Return these packages and all that they need, unpacked so that every link stays inside."""
    return _packages(names, architecture, (suite,)).root().path


def debian_arm64_root(*packages):
    """Return these packages and all that they need, plainly unpacked: links are absolute, as on a board."""
    root = home() / "test-roots" / "+".join(packages)
    with locked(root.with_name(root.name + ".lock"), "another worker"):
        if not root.exists():
            with replacing(root) as fresh:
                for deb in debian_packages(*packages):
                    unpack(deb, fresh / "root")
    return root / "root"
