"""crossdeploy as an SCons tool. These also cover all that builders/internals.py relies on."""

import json
import shutil
import subprocess
import sys

import pytest

TOOL = 'import crossdeploy\n\nenv = Environment(tools=["crossdeploy"])\n'
EXPORT = """
    import sys
    import onnx.parser

    text = '<ir_version: 8, opset_import: ["": 17]> net (float[1, 8] x) => (float[1, 8] y) { y = Relu(x) }'
    onnx.save(onnx.parser.parse_model(text), sys.argv[1])
"""
GENERATE = f'net = env.Command("gen/net.onnx", "export.py", "{sys.executable} $SOURCE $TARGET")\n'


@pytest.fixture
def tool(project):
    def write(*lines):
        project.write("SConstruct", TOOL + "\n".join(lines) + "\n")
        return project

    project.warm("host")
    return write


def manifest(project, name):
    return json.loads((project.folder / "dist" / name / "manifest.json").read_text())


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def test_question_explain_and_tree_tell_the_truth(tool):
    project = tool(
        'app = env.BoardProgram("app", "app.c")',
        'bundle = env.Bundle(name="app", programs=app, files={"etc/app.conf": "app.conf"})',
        'env.Default(env.Command("app.sum", bundle, "sha256sum $SOURCE > $TARGET"))',
    )
    project.write("app.c", '#include "app.h"\nint main(void) { return STATUS; }\n')
    project.write("app.h", "#define STATUS 0\n")
    project.write("app.conf", "one\n")
    board = project.write("targets/board.yaml", "extends: host\n")
    project.scons("-q", "target=board", fails=True)
    project.scons("target=board")
    first = (project.folder / "app.sum").read_text()
    assert first.endswith("  dist/app-board.tar.gz\n")
    assert not project.scons("-q", "target=board").output
    assert "rebuilding" not in project.scons("--debug=explain", "target=board").output
    tree = project.scons("--tree=prune", "target=board").output
    assert all(f"+-{name}\n" in tree for name in ("app.c", "app.h", "app.conf", "targets/board.yaml"))

    project.write("app.conf", "two\n")
    project.write("app.h", "#define STATUS 1\n")
    project.scons("-q", "target=board", fails=True)
    explained = project.scons("--debug=explain", "target=board").output
    assert "`app.conf' changed" in explained and "`app.h' changed" in explained
    assert "AlwaysBuild" not in explained
    assert (project.folder / "app.sum").read_text() != first

    board.write_text("extends: host\nthreads: 3\n")
    assert "perhaps in `targets/board.yaml'" in project.scons("-n", "--debug=explain", "target=board").output


@pytest.mark.parametrize("order", ["before", "after"])
def test_a_model_file_whose_source_is_generated_is_built_in_order(tool, order):
    bundle = 'env.Default(env.Bundle(models=["net"]))'
    project = tool(*((GENERATE, bundle) if order == "before" else (bundle, GENERATE)))
    export = project.write("export.py", EXPORT)
    project.write("models/net.yaml", "source: {path: ../gen/net.onnx}\n")
    assert "gen/net.onnx" in project.scons("-n", "target=host").output
    project.scons("target=host")
    first = manifest(project, "host-net")
    assert first["models"][0]["source"]["sha256"] != "missing"
    project.scons("-q", "target=host")
    if order == "before":
        edit(export, "Relu", "Tanh")
        project.scons("target=host")
        second = manifest(project, "host-net")
        assert second["files"]["models/net.so"] != first["files"]["models/net.so"]
        assert second["models"][0]["source"] != first["models"][0]["source"]
        project.scons("-q", "target=host")


def test_a_generated_model_file_header_and_folder(tool):
    project = tool(
        'yaml = env.Command("gen/made.yaml", "made.in", Copy("$TARGET", "$SOURCE"))',
        'env.Command("gen/answer.h", "answer.in", Copy("$TARGET", "$SOURCE"))',
        'env.Command("share/made.txt", "answer.in", Copy("$TARGET", "$SOURCE"))',
        'app = env.BoardProgram("app", "app.c", CPPPATH="gen")',
        'env.Default(env.Bundle(name="a", programs=app, models=yaml, files={"share": "share"}))',
    )
    project.write("made.in", "extends: ../models/tiny.yaml\n")
    project.write("answer.in", "#define ANSWER 7\n")
    project.write("app.c", '#include "answer.h"\nint main(void) { return ANSWER; }\n')
    project.write("share/plain.txt", "")
    project.scons("target=host")
    assert {"models/made.so", "share/made.txt", "share/plain.txt"} <= manifest(project, "a-host")[
        "files"
    ].keys()
    assert subprocess.call([project.folder / "dist/a-host/bin/app"]) == 7


def test_several_environments_and_bundles(tool):
    project = tool(
        'other = Environment(tools=[("crossdeploy", {"target": "board"})])',
        'for name, each, status in (("one", env, 1), ("two", other, 2)):',
        '    app = each.BoardProgram("app", "app.c", CPPDEFINES={"STATUS": status})',
        '    bundle = each.Bundle(name=name, version="1.0", programs=app)',
        '    each.Default(each.Command(f"{name}.sum", bundle, "sha256sum $SOURCE > $TARGET"))',
    )
    project.write("app.c", "int main(void) { return STATUS; }\n")
    project.write("targets/board.yaml", "extends: host\n")
    assert project.scons("bundle=two", "bundle_version=2.0").archives == ["dist/two-board-2.0.tar.gz"]
    assert not (project.folder / "one.sum").exists()
    assert project.scons("target=host").archives == ["dist/one-host-1.0.tar.gz", "dist/two-host-1.0.tar.gz"]
    assert [subprocess.call([project.folder / f"dist/{name}-host/bin/app"]) for name in ("one", "two")] == [
        1,
        2,
    ]
    assert "did you mean 'two'?" in project.scons("bundle=twoo", fails=True).output
    assert "add bundle=NAME" in project.scons("deploy", "target=host", fails=True).output


def test_aliases_and_variables_made_in_a_loop_or_a_helper_are_its_own(tool):
    project = tool(
        "import os, sys",
        'sys.path.insert(0, "tools")',
        "import helper",
        "bundle = env.Bundle()",
        'print("read:", [ARGUMENTS.get("with_" + part) for part in ("usb", "hdmi")], helper.settings(env))',
        'for name in ("deploy", "flash"):',
        '    env.AlwaysBuild(env.Alias(name, bundle, f"echo own {name} $SOURCE"))',
        'for file in os.listdir("jobs"):',
        '    env.AlwaysBuild(env.Alias(file, bundle, "tar tzf $SOURCE"))',
    )
    project.write("jobs/list", "")
    project.write(
        "tools/helper.py",
        """
        from SCons.Script import Variables

        def settings(env):
            variables = Variables()
            variables.AddVariables(*((f"lens{n}", "", "") for n in range(2)))
            variables.Update(env)
            return env["lens1"]
        """,
    )
    output = project.scons("deploy", "target=host", "with_usb=1", "lens1=wide").output
    assert "deployed" not in output
    assert "read: ['1', None] wide" in output and "\nown deploy dist/host-runtime.tar.gz" in output
    assert "host-runtime/manifest.json" in project.scons("list", "target=host").output
    assert "unknown variable 'with_wifi'" in project.scons("with_wifi=1", fails=True).output


def test_a_new_variable_yields_to_an_sconstruct_that_reads_it_but_not_to_an_alias(tool):
    project = tool('print(ARGUMENTS.get("formats"))', 'env.Alias("bundle_version", env.Bundle())')
    output = project.scons(
        "-n", "target=host", "formats=mp4", "bundle_version=3", "dist/host-runtime-3.tar.gz"
    )
    assert output.output.startswith("mp4\n") and output.steps("publish")


def test_an_action_on_a_bundle_may_run_scons_again(tool):
    again = f"{sys.executable} -m SCons -Q -q target=host crossdeploy-bundle"
    project = tool("import os", "env['ENV'] = os.environ", f'env.Alias("again", env.Bundle(), "{again}")')
    for _ in ("built", "up to date"):
        assert "-m SCons" in project.scons("again", "target=host", timeout=600).output


def test_it_works_beside_the_default_tools_and_takes_actions(project):
    project.warm("host").write("app.c", "int main(void) { return STATUS; }\n")
    project.write(
        "SConstruct",
        """
        import crossdeploy
        assert crossdeploy.exists(None)
        env = Environment(tools=["default", "crossdeploy"], CPPDEFINES={"STATUS": 0})
        bundle = env.Bundle(programs=env.BoardProgram("app", "app.c"))
        env.AddPostAction(bundle, "tar tzf $TARGET")
        """,
    )
    for _ in ("built", "up to date"):
        assert "host-runtime/bin/app" in project.scons("target=host").output


@pytest.mark.ci
def test_a_read_only_project_builds_elsewhere(tool, tmp_path):
    project = tool("env.Default(env.Bundle())")
    mount = 'mount --bind -o ro "$PWD" "$PWD" && cd "$PWD" && exec "$@"'
    words = ["target=host", f"build_dir={tmp_path}/build", f"out={tmp_path}/out"]
    argv = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "-", sys.executable, "-m", "SCons"]
    done = subprocess.run(
        [shutil.which("env"), f"PYTHONPATH={project.package_path}", *argv, *words],
        cwd=project.folder,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "out/host-runtime.tar.gz").exists() and (tmp_path / "build/.sconsign.dblite").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (
            'env.Bundle(nmae="a")',
            "SConstruct:4: error: Bundle has no argument 'nmae'\n  fix: did you mean 'name'?",
        ),
        ('env.Bundle("a")', "too many positional arguments"),
        ('env.Model("tiny", precision="int8")', "unexpected keyword argument 'precision'"),
        ('env.BoardProgram("a")', "write env.BoardProgram(target=..., source=...)"),
        ("env.Bundle(version=1.4)", "put it in quotes"),
        ('env.Bundle(name="a/b")', "cannot be a bundle's name"),
        ('env.Bundle(omit=["rpc"])', "'rpc' cannot be omitted"),
        ('env.Bundle(files={"../a": "SConstruct"})', "is not a path inside the bundle"),
        ('env.Bundle(files={"a": "gone"})', "SConstruct:4: error: there is no file gone"),
        ('env.Bundle(name="a"); env.Bundle(name="a")', "called twice"),
    ],
)
def test_a_mistake_in_a_call_is_explained(project, line, message):
    project.write("SConstruct", f"{TOOL}{line}\n")
    assert message in project.scons("-n", "target=host", fails=True).output
