import os
import subprocess
import sys

import crossdeploy

variables = Variables()
variables.Add(
    EnumVariable("suite", "The tests that 'scons test' runs", "core", ("quick", "core", "ci", "full"))
)

env = crossdeploy.environment(variables)
env.Default(env.Bundle())


def run_tests(target, source, env):
    workers = ["--numprocesses", str(min(os.cpu_count(), 4)), "--dist", "worksteal"]
    return subprocess.call([sys.executable, "-m", "pytest", "--suite", env["suite"], *workers])


env.AlwaysBuild(env.Alias("test", [], env.Action(run_tests, None)))
