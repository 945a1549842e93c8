"""A copy of the package that tests may edit, and a runtime small enough to build from nothing in seconds."""

import shutil

from support.project import REPOSITORY

_LIBRARY = """
#include "answer.h"
struct Answer { int value; };
extern "C" __attribute__((visibility("default"))) int cd_answer(int n) {
  try { if (n) throw Answer{ANSWER}; } catch (const Answer& answer) { return answer.value; }
  return 0;
}
"""
_PROGRAM = "int cd_answer(int);\nint main(int n, char** v) { return v && cd_answer(n) != 42; }\n"
# Models call into TVM, which the miniature lacks.
BOARD = (
    "extends: linux-arm64\nwaive: [{check: undefined-symbol, file: models/*, reason: a miniature runtime}]\n"
)


def own_package(project):
    """Give a project its own copy of the package, and return the copy's root."""
    root = project.folder.parent / "package"
    for part in ("site_scons", "runtime", "targets", "toolchains", "models"):
        shutil.copytree(REPOSITORY / part, root / part)
    shutil.copy(REPOSITORY / "LICENSE", root)
    project.package_path = root / "site_scons"
    return root


def miniature(project):
    """For tests of the build itself, which need many clean builds. Adds the board `mini`."""
    runtime = own_package(project) / "runtime"
    for pattern in ("tvm/*.cc", "api/*.cc", "server/*.cc", "runner/*.c", "libcxx/library.cc"):
        for file in runtime.glob(pattern):
            file.unlink()
    (runtime / "library.cc").write_text('#include "api/answer.cc"\n')
    (runtime / "api/answer.h").write_text("#define ANSWER 42\n")
    (runtime / "api/answer.cc").write_text(_LIBRARY)
    (runtime / "exports.map").write_text("{ global: cd_*; local: *; };\n")
    for name in ("server/main.c", "runner/main.c"):
        (runtime / name).write_text(f"// {name}\n{_PROGRAM}")
    project.write("targets/mini.yaml", BOARD)
    return runtime.parent
