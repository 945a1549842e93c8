"""The one way for tests and benchmarks to download a package: through the product's own store.

So each is fetched once for each machine, under $CROSSDEPLOY_HOME, and nothing is installed into .venv.
"""

import os
from pathlib import Path

from crossdeploy.config.source import Apt, Source
from crossdeploy.core.archives import unpack
from crossdeploy.core.locations import home
from crossdeploy.provision.debian import Packages
from crossdeploy.provision.lock import Lock
from crossdeploy.provision.store import Store

# What TVM's own RPC server and tracker import.
TVM_RPC_NEEDS = ("cloudpickle==3.1.3", "psutil==7.2.2", "tornado==6.6.2")


def store():
    return Store(home=home(), lock=Lock(home() / "no.lock"))


def conda_program(spec, name):
    return Path(store().folder(Source(conda=(spec,)), name), "bin", name)


def wheel(spec):
    """Return the folder of an unpacked wheel, without its dependencies."""
    return Path(store().folder(Source(pip=spec), f"wheel {spec}"))


def python_path(*specs):
    """Return a value for PYTHONPATH with which these wheels can be imported."""
    return os.pathsep.join(str(wheel(spec)) for spec in specs)


def cat_photo():
    """Chelsea the cat, by Stefan van der Walt (CC0), from the scikit-image wheel."""
    return wheel("scikit-image==0.25.2") / "skimage/data/chelsea.png"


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
    return unpacked("+".join(packages), lambda: debian_packages(*packages))


def unpacked(name, archives):
    """Return a folder with all that `archives()` hold. That is called only the first time."""

    def fill(fresh):
        for archive in archives():
            unpack(archive, fresh / "root")

    return store().once(home() / "test-roots" / name, "unpack", name, fill) / "root"
