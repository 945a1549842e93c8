"""Sysroots from packages: the real apt, against a signed archive of the test's own."""

import dataclasses
import json
import random
import shutil
import subprocess

import pytest

from crossdeploy.config.board import load_board
from crossdeploy.config.documents import Catalog
from crossdeploy.config.source import Apt
from crossdeploy.core.errors import Unavailable, UserError
from crossdeploy.core.files import files_under
from crossdeploy.native.dpkg import owner_of
from crossdeploy.native.sysroot import board_sysroot, with_sysroots_glibc
from crossdeploy.provision.alternatives import alternative_links
from crossdeploy.provision.debian import Packages
from crossdeploy.provision.lock import Lock
from crossdeploy.provision.stanzas import read_stanzas
from crossdeploy.provision.store import NotFetched, Store
from support.apt_archive import AptArchive
from support.server import serving

LIB = "usr/lib/aarch64-linux-gnu"


def alternative(folder, priority):
    return f"""#!/bin/sh
        base=/{LIB}
        if [ "$1" = configure ]; then
            update-alternatives --quiet --install $base/libmath.so.3 math \\
                "${{base}}/{folder}/libmath.so.3" {priority} \\
                --slave $base/libmath.so math-dev $base/{folder}/libmath.so.3; fi
    """


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    with AptArchive(tmp_path_factory.mktemp("apt")) as archive:
        archive.add("base-files", files={"usr/lib/os-release": 'ID=demo\nVERSION_ID="7"\n'})
        archive.add("libc6-dev", files={"usr/include/features.h": "#define\t__GLIBC_MINOR__\t36\n"})
        archive.add(
            "libfoo-dev",
            links={f"{LIB}/libfoo.so": "/lib/aarch64-linux-gnu/libfoo.so.1", "usr/up": "../../../../etc"},
            control="Depends: libfoo1 (>= 1.0), libabsent | libmath\nRecommends: extra\n",
        )
        files = {"lib/aarch64-linux-gnu/libfoo.so.1": "foo"}
        archive.add("libfoo1", "1:1.0+b1", files, control="Source: foo (1:1.0)\n")
        for name, priority, control in [("fast", 90, ""), ("plain", 10, "Provides: libmath\n")]:
            files, scripts = {f"{LIB}/{name}/libmath.so.3": name}, {"postinst": alternative(name, priority)}
            archive.add(f"libmath-{name}", files=files, control=control, scripts=scripts)
        archive.add("extra")
        archive.add("broken", control="Depends: libfoo1 (>= 9:1)\n")
        archive.publish()
        archive.other_key = archive.new_key("other")
        yield archive


@pytest.fixture
def archive(published, tmp_path):
    """A copy that the test may change."""
    original = published.root
    published.root = shutil.copytree(original, tmp_path / "the archive")
    yield published
    published.root = original


@pytest.fixture
def packages(archive, tmp_path):
    def make(*names, home="home", lock=None, store=None, **keys):
        keys = {"url": archive.root.as_uri(), "keyring": archive.keyring, **keys}
        apt = Apt(suites=("stable",), packages=names or ("libfoo-dev",), **keys)
        lock = lock or Lock.read(tmp_path / "lock")
        return Packages(Store(home=tmp_path / home, lock=lock, **(store or {})), apt, "arm64", "sysroot")

    return make


@pytest.mark.ci
def test_a_sysroot_has_the_dependencies_their_links_and_their_owners(archive, tmp_path):
    apt = f"suite: stable, packages: libfoo-dev, url: '{archive.root.as_uri()}', keyring: {archive.keyring}"
    file = tmp_path / "board.yaml"
    file.write_text(f"extends: linux-arm64\nsysroot: {{apt: {{{apt}}}}}\n")
    board, store = (
        load_board(Catalog(tmp_path), str(file)),
        Store(home=tmp_path, lock=Lock(tmp_path / "lock")),
    )
    sysroot = board_sysroot(store, board)
    root = sysroot.root.path
    (pin,) = store.lock.used.values()
    names = ["base-files", "libc6-dev", "libfoo-dev", "libfoo1", "libmath-plain"]
    assert [package["name"] for package in pin["packages"]] == names
    assert (root / LIB / "libfoo.so").read_text() == "foo"
    assert (root / LIB / "libmath.so").read_text() == "plain"
    assert all((root / name).resolve().is_relative_to(root) for name in files_under(root))
    purl = "pkg:deb/demo/libfoo1@1:1.0%2Bb1?arch=arm64&distro=demo-7&upstream=foo%401:1.0"
    assert owner_of(sysroot, root / LIB / "libfoo.so").purl == purl
    assert owner_of(sysroot, root / LIB / "libmath.so.3").name == "libmath-plain"
    asked = ["dpkg-query", f"--admindir={root}/var/lib/dpkg", "-W", "-f${Version}", "libfoo1"]
    assert subprocess.check_output(asked, text=True) == "1:1.0+b1"
    assert with_sysroots_glibc(board, sysroot).libc.version == "2.36"
    file.write_text(file.read_text() + "libc: {kind: glibc, version: 2.31}\n")
    with pytest.raises(UserError, match=r"has glibc 2\.31, but its sysroot has 2\.36"):
        with_sysroots_glibc(load_board(Catalog(tmp_path), str(file)), sysroot)


@pytest.mark.ci
def test_the_alternative_with_the_highest_priority_wins_and_a_key_may_come_from_windows(
    archive, packages, tmp_path
):
    (tmp_path / "key.txt").write_text(archive.keyring.read_text(), encoding="utf-8-sig", newline="\r\n")
    root = packages("libmath-plain", "libmath-fast", keyring=tmp_path / "key.txt").root().path
    assert (root / LIB / "libmath.so.3").read_text() == "fast"


@pytest.mark.ci
def test_the_lock_holds_versions_until_it_is_written_again(archive, packages, tmp_path, monkeypatch):
    def relock():
        lock = Lock(tmp_path / "lock", recording=True)
        root = packages(lock=lock).root()
        lock.write(keep_others=False)
        return root

    first = relock()
    assert (
        "file:" not in (tmp_path / "lock").read_text()
        and str(tmp_path) not in (tmp_path / "lock").read_text()
    )
    archive.add("libfoo1", "1:1.1", {f"{LIB}/libfoo.so.1": "mended"})
    archive.publish()
    files = {f"/{name}": (archive.root / name).read_bytes() for name in files_under(archive.root)}
    with serving(
        {name.replace(":", "%3A").replace("+", "%2B"): data for name, data in files.items()}
    ) as server:
        with monkeypatch.context() as machine:
            machine.setenv("PATH", "/nonexistent")  # it has no apt
            assert packages(home="other", url=server.address).root().identity == first.identity
        with pytest.raises(UserError, match="differs from the lock"):
            packages("libfoo-dev", "extra").root()
    next(archive.root.glob("pool/libfoo1_1:1.0*")).unlink()
    with pytest.raises(Unavailable, match=r"cannot get libfoo1 1:1\.0\+b1(.|\n)*scons lock"):
        packages(home="third").root()
    assert (relock().path / LIB / "libfoo.so").read_text() == "mended"
    lock = json.loads((tmp_path / "lock").read_text())
    lock["inputs"]["sysroot (apt)"]["packages"][0]["sha256"] = "../x"
    (tmp_path / "lock").write_text(json.dumps(lock))
    with pytest.raises(UserError, match="damaged"):
        packages().root()


@pytest.mark.ci
def test_offline_needs_an_earlier_fetch(archive, packages):
    with pytest.raises(Unavailable, match="scons fetch"):
        packages(store={"offline": True}).root()
    with pytest.raises(NotFetched):
        packages(store={"dry": True}).root()
    root = packages().root()
    shutil.rmtree(archive.root)
    shutil.rmtree(root)
    assert (packages(store={"offline": True}).root().path / LIB / "libfoo.so").exists()


@pytest.mark.ci
@pytest.mark.parametrize("fault", ["another key", "no key", "unsigned", "index", "package"])
def test_what_the_signature_does_not_cover_is_refused_with_no_fallback(archive, packages, fault):
    suite = archive.root / "dists/stable"
    keyring = {"another key": archive.other_key, "no key": None}.get(fault, archive.keyring)
    if fault == "unsigned":
        (suite / "InRelease").unlink()
        shutil.copy(archive.folder / "Release", suite)
    elif fault in ("index", "package"):
        file = (
            suite / "main/binary-arm64/Packages"
            if fault == "index"
            else next(archive.root.glob("pool/libc6*"))
        )
        file.write_bytes(file.read_bytes()[:-2] + b"!\n")
    with pytest.raises(UserError, match="checksum" if fault == "package" else "signature") as caught:
        packages(keyring=keyring).root()
    assert not isinstance(caught.value, Unavailable)


@pytest.mark.ci
def test_each_mistake_in_a_request_has_its_own_message(packages):
    with pytest.raises(UserError, match=r"no package is called 'libfo\.-dev'.*\n.*did you mean 'libfoo-dev'"):
        packages("libfo.-dev").root()
    with pytest.raises(UserError, match=r"broken : Depends: libfoo1 \(>= 9:1\)"):
        packages("broken").root()
    missing = packages()
    missing.apt = dataclasses.replace(missing.apt, suites=("stale",))
    with pytest.raises(Unavailable, match="cannot get the package lists of stale"):
        missing.root()


@pytest.mark.ci
@pytest.mark.parametrize("style", ["list", "sources"])
def test_with_no_url_the_archive_and_its_key_are_this_machines(
    archive, packages, tmp_path, monkeypatch, style
):
    key, url = archive.keyring.read_text(), archive.root.as_uri()
    inline = "".join(f"\n {line or '.'}" for line in key.splitlines())
    file = shutil.copy(archive.keyring, tmp_path / "key.asc")
    texts = {
        "list": f"# deb file:/old stable main\ndeb [arch=amd64 signed-by={file}] {url} stable main # ours\n",
        "sources": f"Types: deb\nURIs: {url}\nSuites: stable\nComponents: main\nSigned-By:{inline}\n",
    }
    (tmp_path / "parts").mkdir()
    (tmp_path / f"parts/ours.{style}").write_text(texts[style])
    settings = f'Dir::Etc::SourceList "none"; Dir::Etc::SourceParts "{tmp_path}/parts";\n'
    (tmp_path / "apt.conf").write_text(f'{settings}APT::Update::Post-Invoke {{"touch {tmp_path}/hook"}};\n')
    monkeypatch.setenv("APT_CONFIG", str(tmp_path / "apt.conf"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", None)
    assert (packages(url="", keyring=None).root().path / LIB / "libfoo.so").read_text() == "foo"
    assert not (tmp_path / "hook").exists()
    deb = next(archive.root.glob("pool/libc6*"))
    deb.write_bytes(deb.read_bytes()[:-1] + b"!")
    with pytest.raises(UserError, match="checksum mismatch for libc6-dev"):
        packages(url="", keyring=None, home="other").root()


def test_no_script_or_stanza_breaks_its_reader():
    chance = random.Random(3)
    words = [*alternative("a", 5).split(), "\n", "\\\n", "'", '"', "\n ", "a:", "#", "$", "\0", "x=$x$x"]
    for _ in range(500):
        text = " ".join(chance.choices(words, k=chance.randrange(40)))
        assert all("$" not in link for link in alternative_links([text]))
        assert all(read_stanzas(text))
