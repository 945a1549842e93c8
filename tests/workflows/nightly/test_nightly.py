"""The matrix, its reports, and its shards."""

import hashlib
import json
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from support.downloads import conda_program
from support.models import tiny_classifier
from support.project import REPOSITORY, Project
from support.server import serving

HOSTILE = "<img src=x onerror=alert(1)>"
MATRIX = """
targets: [host, linux-arm64, sdk]
models: [tiny, broken]
exclude: {target: [linux-*, sdk], model: broken}
"""


def prepare(project):
    project.warm("host", "linux-arm64")
    project.write("toolchains/sdk.yaml", 'kind: gcc\nsource: {path: "${NO_SUCH_SDK}"}\n')
    project.write("targets/sdk.yaml", "extends: linux-arm64\ntoolchain: sdk\nfallback: linux-arm64\n")
    project.write("models/broken.onnx", "<html>")
    project.write("models/broken.yaml", "source: {path: broken.onnx}\n")
    return project


def statuses(folder):
    return {cell["id"]: cell["status"] for cell in json.loads((folder / "index.json").read_text())["cells"]}


@pytest.fixture(scope="module")
def run(tmp_path_factory, shared):
    """A failing run that follows an earlier one, in which the model had other weights."""
    project = prepare(Project(tmp_path_factory.mktemp("nightly"), shared))
    project.write("nightly.yaml", "targets: host\nmodels: tiny\n")
    project.scons("nightly", "out=earlier")
    tiny_classifier(project.folder / "models", seed=1, settings=f"notice: '{HOSTILE}'\n")
    project.write("nightly.yaml", MATRIX)
    project.output = project.scons("nightly", "previous=earlier", fails=True).output
    return project


def test_it_carries_on_past_a_failed_cell_and_takes_no_fallback(run):
    out = run.folder / "dist"
    assert statuses(out) == {
        "host-tiny": "passed",
        "host-broken": "failed",
        "linux-arm64-tiny": "passed",
        "sdk-tiny": "unavailable",
    }
    assert "2 passed, 1 unavailable, 1 failed" in run.output
    checked = subprocess.run(
        ["sha256sum", "--check", "SHA256SUMS"], cwd=out, capture_output=True, text=True, check=True
    )
    assert checked.stdout.count(": OK") == 4
    suite = ElementTree.parse(out / "junit.xml").getroot()
    assert (suite.get("tests"), suite.get("failures")) == ("4", "2")
    assert "NO_SUCH_SDK" in suite.find("testcase[@name='sdk-tiny']/failure").text


@pytest.mark.ci
def test_the_page_in_a_browser(run):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        page, asked = browser.new_page(viewport={"width": 400, "height": 700}), []
        page.on("request", lambda request: asked.append(request.url))
        page.goto((run.folder / "dist/index.html").as_uri())
        assert page.title() == "Nightly build failed"
        assert page.locator(".matrix .badge").count() == 4
        page.locator(".matrix a[href='#host-tiny']").click()
        section = page.locator("section:target")
        assert "models/tiny.so changed" in section.inner_text()
        assert HOSTILE in section.inner_text() and page.locator("img").count() == 0
        assert "libtvm_runtime.so" not in section.inner_text()
        section.locator("summary").click()
        assert "libtvm_runtime.so" in section.inner_text()
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        assert len(asked) == 1
        browser.close()


def test_shards_merge_to_the_whole_and_an_optional_cell_may_be_unavailable(project):
    prepare(project).write("nightly.yaml", "targets: [host, sdk, linux-arm64]\noptional: {target: sdk}\n")
    for shard in (1, 2):
        project.scons("nightly", f"shard={shard}/2", f"out=shards/{shard}")
    assert "not all the shards" in project.scons("merge", "shards=shards/2", fails=True).output
    project.scons("merge", "shards=shards")
    assert statuses(project.folder / "dist") == {
        "host": "passed",
        "sdk": "unavailable",
        "linux-arm64": "passed",
    }
    subprocess.run(["sha256sum", "--check", "--quiet", "SHA256SUMS"], cwd=project.folder / "dist", check=True)
    (project.folder / "shards/1/host-runtime.tar.gz").write_bytes(b"other")
    assert "not the one in its index" in project.scons("merge", "shards=shards", fails=True).output


def test_the_matrix_wins_over_the_sconstructs_defaults(project):
    project.warm("host").write(
        "SConstruct", "import crossdeploy\ncrossdeploy.environment(target='none').Bundle()\n"
    )
    project.write("nightly.yaml", "targets: host\nmodels: tiny\n")
    project.scons("fetch")
    assert "added: model tiny" in project.scons("lock").output
    assert "1 passed" in project.scons("nightly").output
    assert "drop target=" in project.scons("nightly", "target=host", fails=True).output


@pytest.mark.ci  # needs git
def test_the_page_gives_the_commit_the_date_and_the_times(project):
    project.warm("host").write("nightly.yaml", "targets: [host]\nmodels: tiny\n")
    for words in (
        ["init"],
        ["-c", "user.name=t", "-c", "user.email=t@example.com", "commit", "--allow-empty", "-m."],
    ):
        subprocess.run(["git", *words], cwd=project.folder, check=True, capture_output=True)
    project.scons("nightly")
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=project.folder, text=True)[:12]
    assert re.search(
        rf"commit {commit} · started 20.* UTC · took .*Time: build .*, verify ",
        (project.folder / "dist/index.html").read_text(),
        re.DOTALL,
    )


@pytest.mark.parametrize("damaged", ["tiny.onnx", "tiny.yaml"])
def test_a_failed_cell_leaves_nothing_of_the_night_before(project, damaged):
    project.warm("host").write("targets/other.yaml", "extends: host\n")
    project.write("nightly.yaml", "targets: [host, other]\nmodels: tiny\n")
    project.scons("nightly")
    out = project.folder / "dist"
    assert (out / "host-tiny.verify.json").exists()
    project.write(f"models/{damaged}", "<html>")
    assert "as for host-tiny" in project.scons("nightly", fails=True).output
    assert not list(out.glob("*-tiny*"))
    assert (out / "index.html").read_text().count("fix: ") == 1


def test_mistakes_in_the_matrix(project):
    project.write("nightly.yaml", "targets: [host, rk3589]\nmodels: tiny\nexclude: [{model: tinny}]\n")
    output = project.scons("nightly", fails=True).output
    assert "nightly.yaml:1:17: error: no board is called 'rk3589'" in output
    assert "nightly.yaml:3:19: error: 'tinny' matches nothing" in output


def test_lock_fetch_offline_and_drift(project):
    content = (
        (project.warm("android-arm64-portable").folder / "models/tiny.onnx").read_bytes()
        + b"\x32\x08"
        + os.urandom(4).hex().encode()
    )
    project.write("nightly.yaml", "targets: android-arm64-portable\nmodels: remote\n")
    with serving({"/m.onnx": content}) as server:
        text = f"extends: tiny\nsource: {{url: '{server.address}/m.onnx', sha256: %s}}\n"
        project.write("models/remote.yaml", text % hashlib.sha256(content).hexdigest())
        assert "scons fetch" in project.scons("nightly", "offline=1", fails=True).output
        project.scons("fetch")
    project.scons("lock", "offline=1")
    lock = (project.folder / "crossdeploy.lock").read_text()
    inputs = json.loads(lock)["inputs"]
    assert {
        "wheel ziglang",
        "wheel apache-tvm",
        "model remote",
        "glibc 2.28 for aarch64 (conda linux-64)",
    } <= inputs.keys()
    assert "://" not in lock and str(project.folder) not in lock
    assert "1 passed" in project.scons("nightly", "offline=1").output

    project.write("models/remote.yaml", "extends: tiny\n")
    build = ("target=android-arm64-portable", "model=remote")
    output = project.scons(*build, fails=True).output
    assert "model remote differs from the lock" in output and "run 'scons lock'" in output
    assert "changed: model remote" in project.scons("lock").output
    project.scons(*build)
    project.write("crossdeploy.lock", lock.replace('"0.17.1"', '"0.17.0"'))
    assert "wheel ziglang differs from the lock" in project.scons(*build, fails=True).output


@pytest.mark.ci
@pytest.mark.parametrize("name", ["arm64.yml", "ci.yml", "nightly.yml"])
def test_a_workflow_passes_actionlint(name):
    workflow = REPOSITORY / ".github/workflows" / name
    done = subprocess.run(
        [conda_program("actionlint=1.7.12", "actionlint"), workflow], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout


@pytest.mark.full
def test_the_shipped_matrix_passes_with_no_ndk(project):
    project.scons("nightly", f"matrix={REPOSITORY / 'nightly.yaml'}")
    cells = json.loads((project.folder / "dist/index.json").read_text())["cells"]
    assert [cell["status"] for cell in cells if not cell["optional"]] == ["passed"] * 8
