"""What the manual says is so: its commands run, its links lead somewhere, and its messages exist."""

import re
import shlex

import pytest

from support.models import tiny_classifier
from support.project import REPOSITORY

PAGES = [*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md"), *REPOSITORY.glob("examples/*/README.md")]


def commands(page):
    blocks = re.findall(
        r"^```(?:sh|console|)\n(.*?)^```|^```\w+\n.*?^```", (REPOSITORY / page).read_text(), re.M | re.S
    )
    lines = re.findall(r"^(?:\$ )?(?:\./sconsw|scons) (.*)$", "".join(blocks), re.M)
    return [shlex.split(line, comments=True) for line in lines]


@pytest.mark.ci
def test_the_readmes_two_commands_as_written(shared):
    build, verify = commands("README.md")
    assert shared.scons(*build).archives
    printed = shared.scons(*verify).output
    shown = re.search(r"^passed: .*$", (REPOSITORY / "README.md").read_text(), re.M)[0]
    assert shown in printed


@pytest.mark.ci
def test_the_walk_through_for_a_board(project):
    text = (REPOSITORY / "docs/adding-a-board.md").read_text().split("```yaml\n")[1].split("```")[0]
    assert len(text.splitlines()) <= 10
    project.warm("linux-arm64").write("my-board.yaml", text)
    project.write("models/resnet18.yaml", "extends: tiny\n")
    (words,) = commands("docs/adding-a-board.md")
    assert "passed: my-board-resnet18 on QEMU as cortex-a72" in project.scons(*words).output


@pytest.mark.ci
def test_the_walk_through_for_a_device(project, tmp_path):
    """This machine stands in for the Raspberry Pi, and a small model for ResNet."""
    from PIL import Image

    project.warm("host").write("models/resnet18.yaml", "extends: tiny\n")
    Image.new("RGB", (40, 30)).save(project.folder / "cat.jpg")
    first, *rest = commands("docs/devices.md")[:4]
    project.scons(*(re.sub(r"^device=.*", "device=local", word) for word in first))
    with (project.folder / "targets/pi.yaml").open("a") as board:
        board.write(f"device_dir: {tmp_path / 'board'}\n")
    assert "device: local" in (project.folder / "targets/pi.yaml").read_text()
    assert "passed: " in "".join([project.scons(*words).output for words in rest])
    assert (tmp_path / "board/pi-resnet18/bin/model_run").exists()


@pytest.mark.ci
def test_the_walk_through_for_a_model(project):
    tiny_classifier(project.warm("linux-arm64").folder, "net")
    tiny_classifier(project.folder / "models", "net")
    inspect, verify = commands("docs/models.md")[:2]
    assert "MaxPool" in project.scons(*inspect).output
    assert "passed: " in project.scons(*verify).output


def test_every_command_and_variable_that_is_shown_exists(project):
    listed = project.scons("-h").output
    for page in PAGES:
        for word in (word for words in commands(page) for word in words if word[0].isalpha()):
            name, equals, _ = word.partition("=")
            known = (
                name in ("test", "suite") or "/" in name or re.search(rf"^ +{name}{equals}1? ", listed, re.M)
            )
            assert known, f"{page.name}: {word}"


def test_every_link_leads_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)$", page.read_text(), re.M)
        return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}

    links = [
        (page, link) for page in PAGES for link in re.findall(r"\]\((?!https?:)([^) ]+)\)", page.read_text())
    ]
    assert len(links) > 30
    for page, link in links:
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{page.name}: {link}"


def test_every_message_under_troubleshooting_is_one_of_ours():
    patterns = ("sconsw", "site_scons/**/*.py", "runtime/**/*.[ch]*", "targets/*.yaml")
    files = [file for pattern in patterns for file in REPOSITORY.glob(pattern)]
    source = "".join(file.read_text() for file in files)
    cells = re.findall(r"^\| (`.*?) \|", (REPOSITORY / "docs/troubleshooting.md").read_text(), re.M)
    messages = [message for cell in cells for message in re.findall(r"`(.+?)`", cell)]
    assert len(messages) > 30
    assert [message for message in messages if message not in source] == []
