"""What the manual says is so: its commands and messages exist, and its links lead somewhere."""

import re
import shlex

import pytest

from support.project import REPOSITORY

PAGES = [*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md"), *REPOSITORY.glob("examples/*/README.md")]


def arguments(page):
    """Return the arguments of each line that runs ./sconsw."""
    lines = re.findall(r"^(?:\$ )?\./sconsw ([^[].*)$", (REPOSITORY / page).read_text(), re.M)
    return [shlex.split(line, comments=True) for line in lines]


@pytest.mark.ci
def test_the_readmes_two_commands_as_written(shared):
    build, verify = arguments("README.md")
    assert shared.scons(*build).archives
    printed = shared.scons(*verify).output
    shown = re.search(r"^passed: .*$", (REPOSITORY / "README.md").read_text(), re.M)[0]
    assert shown in printed


def test_a_board_takes_at_most_ten_lines():
    text = (REPOSITORY / "docs/adding-a-board.md").read_text().split("```yaml\n")[1].split("```")[0]
    assert len(text.splitlines()) <= 10


def test_the_command_is_written_one_way():
    for page in PAGES:
        assert not re.findall(r"(?:^|`|\$ )scons [\w-].*", page.read_text(), re.M), page.name


def test_every_command_and_variable_that_is_shown_exists(project):
    listed = project.scons("-h").output
    for page in PAGES:
        for word in (word for words in arguments(page) for word in words if word[0].isalpha()):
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
