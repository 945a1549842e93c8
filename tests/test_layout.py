"""What import-linter cannot check of the package's shape."""

import ast
import re
from collections import Counter

from crossdeploy.core.locations import PACKAGE
from support.project import REPOSITORY

SOURCES = {file.relative_to(PACKAGE): file.read_text() for file in PACKAGE.rglob("*.py")}


def test_no_class_name_means_two_things():
    classes = (
        node for text in SOURCES.values() for node in ast.parse(text).body if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in Counter(node.name for node in classes).items() if count > 1] == []


def test_no_package_holds_more_than_two_fifths_of_the_lines():
    lines = Counter()
    for file, text in SOURCES.items():
        lines[file.parts[0]] += text.count("\n")
    assert max(lines.values()) <= 0.4 * lines.total()


def test_the_architecture_page_lists_the_folders_that_there_are():
    page = (REPOSITORY / "docs/architecture.md").read_text()
    listed, parent = set(), ""
    for indent, name in re.findall(
        r"^(  |    )(\w+)/ ", page.partition("site_scons/crossdeploy/\n")[2], re.M
    ):
        parent = name if indent == "  " else parent
        listed.add((parent,) if indent == "  " else (parent, name))
    detailed = {folder[0] for folder in listed if folder[1:]}
    folders = {file.parent.parts[: 2 if file.parts[0] in detailed else 1] for file in SOURCES}
    assert listed == folders - {()}
