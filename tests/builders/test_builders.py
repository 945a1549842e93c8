"""BoardProgram, BoardLibrary, Model and Bundle, in an SConstruct that has work of its own."""

import json
import random
import subprocess

import pytest

from crossdeploy.native.own_units import prerequisites

EXISTING = """
    import crossdeploy

    own = Environment(tools=[])
    greeting = own.Command("greeting.txt", [], f"echo {ARGUMENTS.get('whom', 'world')} > $TARGET")
    header = own.Command("made/version.h", "version.txt", Copy("$TARGET", "$SOURCE"))
    Alias("deploy", own.Command("deployed.txt", [], Touch("$TARGET")))
    before = dict(own.Dictionary())

    env = crossdeploy.environment()
    env.Append(CPPDEFINES=[("PRICE", '"$5 \\'each\\'"')], CPPPATH=["made"])
    words = SConscript("src/SConscript", exports="env", variant_dir="out", duplicate=False)
    app = env.BoardProgram("app", ["a $b é/app.cc", header], LIBS=[words], CXXFLAGS="-Wall -Werror")
    bundle = env.Bundle(programs=[app], models=[env.Model("models/tiny.yaml")])
    Alias("board", bundle, [])
    assert own.Dictionary().keys() == before.keys() and not hasattr(own, "Bundle")
    Alias("copy", own.Install("copies", app))
    print("jobs:", GetOption("num_jobs"))
    Default(greeting)
"""
APP = """
    #include <crossdeploy.h>
    #include <iostream>
    #include "../src/words.h"
    #include "version.h"
    int main(int, char** argv) {
      cd_model* model;
      if (cd_model_open(argv[1], &model) != CD_OK) return 1;
      try { refuse(joined(cd_model_name(model), PRICE)); } catch (const Refusal& error) {
        std::cout << error.why << ' ' << VERSION << std::endl;
      }
    }
"""


@pytest.fixture
def existing(project):
    project.write("SConstruct", EXISTING)
    project.write("version.txt", "#define VERSION 1\n")
    project.write("a $b é/app.cc", APP)
    project.write(
        "src/SConscript", 'Import("env")\nmade = env.BoardLibrary("words", "words.cc")\nReturn("made")\n'
    )
    project.write(
        "src/words.h",
        "#include <string>\n#define GLUE ' '\nstruct Refusal { std::string why; };\n"
        "std::string joined(std::string, std::string);\nvoid refuse(std::string);\n",
    )
    project.write(
        "src/words.cc",
        """
        #include "words.h"
        #include <iostream>
        std::string joined(std::string a, std::string b) { return a + GLUE + b; }
        void refuse(std::string why) { std::cout.flush(); throw Refusal{why}; }
        """,
    )
    return project


def test_its_own_targets_and_variables_are_left_alone(existing):
    assert "jobs: 1" in existing.scons("whom=you").output
    assert (existing.folder / "greeting.txt").read_text() == "you\n"
    existing.scons("deploy")
    assert (existing.folder / "deployed.txt").exists()
    assert not (existing.folder / "build").exists()
    assert "unknown variable 'whim'" in existing.scons("whim=you", fails=True).output
    assert "no target= is given" in existing.scons("copy", fails=True).output
    assert "rk3588" in existing.scons("list").output
    assert "accept_licenses" in existing.scons("-h").output


def test_a_program_and_its_library_are_bundled_and_kept_up_to_date(existing):
    def printed():
        folder = existing.folder / "dist/host-tiny"
        argv = [folder / "bin/app", folder / "models/tiny.so"]
        return subprocess.run(argv, env={}, capture_output=True, text=True, check=True).stdout

    assert "std:: exceptions" in existing.warm("host").scons("board", "copy", "target=host").output
    assert printed() == "tiny $5 'each' 1\n"
    assert (existing.folder / "copies/app").read_bytes().startswith(b"\x7fELF")
    manifest = json.loads((existing.folder / "dist/host-tiny/manifest.json").read_text())
    assert {"bin/app", "lib/libwords.so"} <= manifest["files"].keys()
    assert "app.cc" in (existing.folder / "build/compile_commands.json").read_text()
    assert not existing.scons("board", "target=host").work

    existing.write("version.txt", "#define VERSION 2\n")
    assert [line.split(" (")[0] for line in existing.scons("board", "target=host").steps("compile")] == [
        "a $b é/app.cc"
    ]
    assert printed() == "tiny $5 'each' 2\n"
    header = existing.folder / "src/words.h"
    header.write_text(header.read_text().replace("' '", "'/'"))
    existing.scons("verify", "target=host")
    assert printed() == "tiny/$5 'each' 2\n"


def test_a_variable_of_its_own_may_have_one_of_our_names(project):
    project.write(
        "SConstruct",
        """
        import crossdeploy
        variables = Variables()
        variables.Add("target", default="debug")
        env = crossdeploy.environment(variables, target="rk3588", variant="debug")
        print("own:", env["target"])
        Default(env.Bundle())
        """,
    )
    output = project.scons("-n", "target=release").output
    assert "own: release" in output and "rk3588-runtime-debug" in output
    assert "rk3588-runtime\n" in project.scons("-n", "variant=release").output


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('env.BoardProgram("a", "gone.c")', "SConstruct:3: error: there is no file gone.c"),
        ('env.BoardProgram("a", "SConstruct")', "is not C or C++"),
        ('env.BoardProgram("a", "a.c", LIB="m")', "LIBPATH, LIBS"),
        ('env.BoardProgram("model_run", "a.c")', "cannot be the name"),
        ('env.BoardLibrary("a", "a.c"); env.BoardLibrary("liba.so", "a.c")', "declared twice"),
        ('env.Bundle(programs=["a.c"])', "is not built for the board"),
        ("env.Bundle(); env.Bundle()", "called twice"),
        ('crossdeploy.environment(targte="host")', "did you mean 'target'?"),
    ],
)
def test_a_mistake_in_the_sconstruct_is_explained(project, line, message):
    project.write("a.c", "")
    project.write("SConstruct", f"import crossdeploy\nenv = crossdeploy.environment()\n{line}\n")
    assert message in project.scons(fails=True).output


def test_any_file_name_survives_a_compilers_make_rule():
    chance = random.Random(3)
    for _ in range(300):
        names = ["".join(chance.choices("ab/ #$é':", k=chance.randint(1, 9))) + ".h" for _ in range(4)]
        escaped = [name.replace("$", "$$").replace(" ", "\\ ").replace("#", "\\#") for name in names]
        assert prerequisites("unit.o: " + chance.choice([" ", " \\\n  "]).join(escaped) + "\n") == names
