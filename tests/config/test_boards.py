"""Board files: inheritance, YAML's traps, and the messages for mistakes."""

import random
import textwrap
import time

import pytest
import yaml

from crossdeploy.config.architectures import ARCHITECTURES, cpu_names
from crossdeploy.config.board import load_board, version_tuple
from crossdeploy.config.documents import Catalog
from crossdeploy.config.schema import SCHEMAS
from crossdeploy.config.toolchain import load_toolchain
from crossdeploy.core.errors import UserError
from crossdeploy.core.files import read_json


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "targets").mkdir()

    def load(text, name="b", **others):
        for stem, content in {name: text, **others}.items():
            raw = content if isinstance(content, bytes) else textwrap.dedent(content).encode()
            (tmp_path / f"targets/{stem}.yaml").write_bytes(raw)
        return load_board(Catalog(tmp_path), name)

    return load


def test_every_shipped_file_loads(tmp_path):
    catalog = Catalog(tmp_path)
    assert {"rk3588", "raspberry-pi-5", "m4c-hat", "tda4vm"} <= set(catalog.names("board"))
    assert all(load_board(catalog, name).description for name in catalog.names("board"))
    assert all(load_toolchain(catalog, name).sources for name in catalog.names("toolchain"))


def test_schemas_are_valid_json_schemas():
    import jsonschema

    for file in SCHEMAS.glob("*.json"):
        jsonschema.Draft202012Validator.check_schema(read_json(file))


def test_extends_merges_replaces_adds_and_removes(load):
    parent = """
        extends: android-arm64
        fallback: host
        system_libraries: [liba.so]
        compile_flags: [-a, -b]
        symbol_versions: {GLIBCXX: 3.4.28, CXXABI: 1.3.12}
        threads: 2
    """
    child = """
        extends: parent
        os: linux
        libc: {kind: glibc, version: 2.31}
        system_libraries: [libb.so]
        compile_flags: [-c]
        symbol_versions: {CXXABI: null, GCC: 7.0.0}
        threads: null
    """
    board = load(child, parent=parent)
    assert (board.libc.version, board.libc.api) == ("2.31", 0)
    assert board.system_libraries == ("liba.so", "libb.so")
    assert board.flags.compile == ("-c",)
    assert board.symbol_versions == {"GLIBCXX": "3.4.28", "GCC": "7.0.0"}
    assert (board.threads, board.fallback, board.page_size) == (0, None, 16384)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("threads: 2", ["cortex-a76", "cortex-a710"]),
        ("cpu: cortex-a53", []),
        ("cpu_variants: []", []),
        ("cpu: cortex-a72\ncpu_variants: [Neoverse-V2, cortex-a55]", ["cortex-a55", "neoverse-v2"]),
    ],
)
def test_cpu_variants_are_inherited_unless_the_cpu_is_set_and_the_best_comes_last(load, text, names):
    board = load("extends: parent\ncpu_features: [-lse]", parent=f"extends: linux-arm64\n{text}")
    assert [(each.name, each.features) for each in board.cpu.variants] == [
        (name, ("-lse",)) for name in names
    ]


def test_a_projects_file_comes_first_and_may_extend_its_shipped_namesake(load):
    board = load("extends: rk3588\npage_size: 16384", name="rk3588")
    assert (board.cpu.name, board.page_size) == ("cortex-a76", 16384)


def test_paths_start_at_the_file_that_holds_them(load, tmp_path, monkeypatch):
    (tmp_path / "family/vendor").mkdir(parents=True)
    (tmp_path / "family/base.yml").write_text('extends: host\nlibrary_dirs: [vendor, "${HERE}/targets", "~"]')
    monkeypatch.setenv("HERE", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))
    assert load("extends: ../family/base.yml").library_dirs == (
        tmp_path / "family/vendor",
        tmp_path / "targets",
        tmp_path,
    )


def test_values_stay_as_typed(load):
    board = load("""
        extends: linux-arm64
        libc: {kind: glibc, version: 2.30}
        description: no
        threads: 010
        packages: [{name: p, cmake: ., options: {A: ON, B: 010, C: 1e3}}]
    """)
    assert (board.libc.version, board.description, board.threads) == ("2.30", "no", 10)
    assert board.packages[0].options == {"A": "ON", "B": "010", "C": "1e3"}
    assert version_tuple("2.9") < version_tuple("2.27") < version_tuple("2.30")


CLEAN = "os: linux\narch: aarch64\nlibc: {kind: glibc, version: '2.31'}\npage_size: 16384\n"
CLEAN += "system_libraries: [a.so]\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.encode("utf-16-le"),
        CLEAN.replace("aarch64", "ARM64").replace("linux", "Linux").replace("16384", '"16384"'),
        CLEAN.replace("[a.so]", "a.so").replace("'", ""),
        "---\n" + CLEAN.replace("{kind: glibc,", "{<<: &c {kind: glibc},") + "---\n",
    ],
)
def test_ordinary_variants_read_alike(load, text):
    assert load(text).facts() == load(CLEAN).facts()


BOMB = "a: &a [x, x, x, x, x, x, x, x]\n" + "".join(
    f"{new}: &{new} [{', '.join(['*' + old] * 8)}]\n"
    for old, new in zip("abcdefghij", "bcdefghijk", strict=True)
)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("extends: host\nthreads: 1\nthreads: 2", ["b.yaml:3:1", "twice, on lines 2 and 3"]),
        ("extends: rk3588\ncpu: cortex-a67", ["b.yaml:2:6", "'cortex-a67'", "did you mean 'cortex-a"]),
        ("extends: linux-arm64\ncpu_variants: [cortex-a67]", ["b.yaml:2:16", "did you mean 'cortex-a"]),
        (
            "extends: rk3588\ncpu_variants: [cortex-a55]",
            ["b.yaml:2:16", "no instruction that 'cpu: cortex-a76' lacks"],
        ),
        ("extends: linux-arm64\ncpu_variants: [cortex-x2, cortex-x2]", ["b.yaml:2:27", "listed twice"]),
        ("extends: host\ncpu_variants: [haswell]", ["b.yaml:2:16", "'cpu: native'"]),
        ("extends: rk3589", ["b.yaml:1:10", "did you mean 'rk3588'"]),
        ("extends: b", ["goes in a circle: b -> b"]),
        ("extends: host\nlibc:\n\tkind: glibc", ["b.yaml:3:", "tab"]),
        ("```yaml\nextends: host\n```\n", ["b.yaml:1:1", "Markdown fence"]),
        ("extends:\xa0host\nthreads: 2\n", ["b.yaml:1:9", "no-break"]),
        ("# nothing\n", ["empty"]),
        ("arch: aarch64", ["lacks 'os'", "lacks 'libc'"]),
        ("extends: android-arm64\nlibc: {kind: bionic, api: 21}", ["b.yaml:2:27", "run paths"]),
        ("extends: host\nlibraries: [gone.so]", ["b.yaml:2:13", "no file targets/gone.so"]),
        ("extends: host\nsysroot: {url: 'https://example.invalid/a.tar'}", ["'url' needs 'sha256'"]),
        ("extends: host\npackages: [{name: a, cmake: ., depends: a}]", ["depend on each other"]),
        ("extends: host\nwaive: [{check: machine, file: a}]", ["lacks 'reason'"]),
        (b"extends: host\ndescription: caf\xe9", ["b.yaml:2:", "UTF-8"]),
        ("a: " + "[" * 200, ["nested more than 32"]),
        pytest.param(BOMB, ["more than 50,000 values"], id="aliases"),
        pytest.param("#" * (2 << 20), ["larger than 1 MiB"], id="size"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_mistake_gets_place_cause_and_fix(load, text, words):
    start = time.process_time()
    with pytest.raises(UserError) as caught:
        load(text)
    assert all(word in str(caught.value) for word in [*words, "fix: "]), caught.value
    assert time.process_time() - start < 20


def test_all_of_a_files_mistakes_come_in_one_run(load):
    with pytest.raises(UserError) as caught:
        load(
            "extends: linux-arm64\npagesize: 4096\nos: linus\ntoolchain: gcc-arm46\ncpu: a76\nthreads: many\n"
        )
    assert [error.place.line for error in caught.value.errors] == [2, 3, 4, 5, 6]
    assert "did you mean 'page_size'" in str(caught.value)
    assert "did you mean 'gcc-arm64'" in str(caught.value)


def test_any_damage_gives_a_board_or_a_message(load):
    rng = random.Random(7)
    values = [
        None,
        "",
        "x",
        "a/b",
        3,
        [],
        ["x"],
        [None],
        [[1]],
        {},
        {"kind": "bionic"},
        {"path": "."},
        [{"name": "p"}],
    ]
    keys = list(read_json(SCHEMAS / "board.json")["properties"])
    outcomes = set()
    for _ in range(400):
        text = yaml.safe_dump(
            {"extends": "rk3588"} | {rng.choice(keys): rng.choice(values) for _ in range(2)}
        )
        if rng.random() < 0.3:
            at = rng.randrange(len(text))
            text = text[:at] + rng.choice(":-[]{}&*!|>'\"%@`\t\n\0 ") + text[at + 1 :]
        try:
            outcomes.add(load(text).name)
        except UserError as error:
            outcomes.add(bool(error.fix))
    assert outcomes == {"b", True}


def test_listed_cpus_are_those_that_llvm_knows():
    import tvm

    for arch in ARCHITECTURES.values():
        target = tvm.target.Target({"kind": "llvm", "mtriple": f"{arch.llvm_arch}-linux-gnu"})
        assert arch.baseline_cpu in cpu_names(arch.name)
        assert set(cpu_names(arch.name)) <= set(map(str, tvm.target.codegen.llvm_get_cpu_archlist(target)))


def test_a_download_for_another_kind_of_build_machine_is_unavailable(tmp_path, monkeypatch):
    monkeypatch.setenv("CROSSDEPLOY_HOME", str(tmp_path / "home"))  # or it would be in ~/Library
    monkeypatch.setattr("sys.platform", "darwin")
    reason = load_toolchain(Catalog(tmp_path), "ndk-r27d").sources[-1].unconfigured
    assert "is for linux-x86_64, and this machine is macos-" in str(reason)
