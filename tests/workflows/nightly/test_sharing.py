"""Sharing between machines: an S3 cache, ccache and distcc. All servers are real, and on loopback."""

import contextlib
import socket
import subprocess
import time

import pytest
import requests

from crossdeploy.core.files import read_json
from crossdeploy.core.locations import home as real_home
from support.downloads import conda_program
from support.miniature import miniature
from support.server import free_port

pytestmark = pytest.mark.ci

UNITS = 7  # the miniature runtime's, with its three of libc++


@contextlib.contextmanager
def running(argv, ready, **options):
    with subprocess.Popen(
        list(map(str, argv)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options
    ) as server:
        try:
            deadline = time.monotonic() + 120
            while True:
                with contextlib.suppress(OSError):
                    if ready():
                        break
                assert server.poll() is None and time.monotonic() < deadline
                time.sleep(0.2)
            yield
        finally:
            server.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                server.wait(1)
            server.kill()


def build(project, name, *words, env=None):
    result = project.scons("target=mini", f"build_dir={name}", f"out={name}/out", *words, env=env)
    return result, (project.folder / result.archives[0]).read_bytes()


def test_s3(project, tmp_path):
    miniature(project)
    services = [
        f"{service}.port{kind}" for service in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    ]
    ports = {service: free_port() for service in services}
    address = f"http://127.0.0.1:{ports['s3.port']}"
    argv = [
        conda_program("seaweedfs=4.18", "weed"),
        "server",
        "-s3",
        f"-dir={tmp_path}",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
    ]
    argv += [
        "-s3.port.iceberg=0",
        "-master.telemetry=false",
        "-master.volumeSizeLimitMB=64",
        "-volume.minFreeSpace=0",
    ]
    argv += [f"-{service}={port}" for service, port in ports.items()]
    keys = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"}
    env = {
        **keys,
        "AWS_ENDPOINT_URL": address,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    filer = f"http://127.0.0.1:{ports['filer.port']}/buckets/builds"

    def machine(name):
        # With no room, the local folder cannot answer for the bucket.
        return build(
            project, name, "cache=s3://builds/team", "cache_size=0", env=env | {"CROSSDEPLOY_HOME": str(home)}
        )

    home = tmp_path / "home"
    home.mkdir()
    for part in ("zig", "environments"):
        (real_home() / part).mkdir(exist_ok=True)
        (home / part).symlink_to(real_home() / part)

    def ready():
        stored = requests.post(f"{filer}/ready", files={"file": b"x" * 2000}, timeout=20).ok
        return stored and requests.get(address, timeout=5).status_code < 500

    with running(argv, ready, env=keys, cwd=tmp_path):
        first, expected = machine("first")
        assert "cached" not in first.output and "warning" not in first.output
        second, archive = machine("second")
        assert archive == expected
        assert [line.split()[0] for line in second.work if "cached" not in line] == ["audit"]
        (record,) = project.folder.glob("first/runtime/*/library.step")
        digest = read_json(record)["files"]["libtvm_runtime.so"][:64]
        assert requests.post(f"{filer}/team/files/{digest}", files={"file": b"rotten"}, timeout=20).ok
        third, archive = machine("third")
        assert archive == expected and "a damaged file in the cache at s3://builds/team" in third.output
    fourth, archive = machine("fourth")
    assert archive == expected and fourth.output.count("going on without the cache at s3://builds/team") == 1


def test_ccache(project, tmp_path):
    miniature(project)
    env = {"CCACHE_DIR": str(tmp_path / "ccache")}
    expected = build(project, "plain", "cache=none")[1]
    for name in ("first", "second"):
        assert build(project, name, "cache=none", "launcher=ccache", env=env)[1] == expected
    printed = subprocess.check_output(["ccache", "--print-stats"], env=env | {"PATH": "/usr/bin"}, text=True)
    counts = {name: int(count) for name, count in map(str.split, printed.splitlines())}
    assert counts["cache_miss"] == counts["direct_cache_hit"] + counts["preprocessed_cache_hit"] == UNITS


def test_distcc(project, tmp_path):
    miniature(project)
    expected = build(project, "plain", "cache=none")[1]
    compilers = {entry["arguments"][0] for entry in read_json(project.folder / "plain/compile_commands.json")}
    (tmp_path / "allowed").write_text("".join(f"{path}\n" for path in compilers))
    port, log = free_port(), tmp_path / "distccd.log"
    # As root, distccd would turn into a user who cannot read our files.
    argv = [
        "unshare",
        "--user",
        "--map-user=1000",
        "distccd",
        "--daemon",
        "--no-detach",
        "--jobs=2",
        f"--port={port}",
    ]
    argv += ["--listen=127.0.0.1", "--allow=127.0.0.1", f"--log-file={log}"]
    settings = {"DISTCC_CMDLIST": str(tmp_path / "allowed"), "TMPDIR": str(tmp_path), "PATH": "/usr/bin:/bin"}
    with running(argv, lambda: not socket.create_connection(("127.0.0.1", port)).close(), env=settings):
        env = {"DISTCC_HOSTS": f"127.0.0.1:{port}", "DISTCC_FALLBACK": "0", "DISTCC_DIR": str(tmp_path)}
        assert build(project, "remote", "cache=none", "launcher=distcc", env=env)[1] == expected
    assert log.read_text().count("COMPILE_OK") == UNITS
