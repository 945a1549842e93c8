"""The manual builds as a site that can be searched, with no broken link or anchor."""

import json
import subprocess

import pytest

from support.downloads import store
from support.project import REPOSITORY


@pytest.mark.ci
def test_the_site_builds_strictly_and_its_search_covers_every_page(tmp_path):
    pins = [line for line in (REPOSITORY / "docs/requirements.txt").read_text().splitlines() if "==" in line]
    argv = [store().tool_environment(pins, "MkDocs"), "-m", "mkdocs", "build", "--site-dir", tmp_path]
    done = subprocess.run(argv, cwd=REPOSITORY, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    entries = json.loads((tmp_path / "search/search_index.json").read_text())["docs"]
    pages = {f"{page.stem}.html".replace("README", "index") for page in REPOSITORY.glob("docs/*.md")}
    assert pages | {"CHANGELOG.html", "examples/chat/index.html"} <= {entry["location"] for entry in entries}
