"""device=rpc://HOST:PORT and tracker://HOST:PORT/KEY: a server that is running already, and no shell."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from crossdeploy.core.child import call_in_child
from crossdeploy.core.descriptions import description_in
from crossdeploy.core.errors import Unavailable, UserError
from crossdeploy.device.spec import DeviceSpec
from crossdeploy.device.transport import QUICK_SECONDS, Device, ProgramFailed
from crossdeploy.model.accuracy.steps import split_steps

_CPU = 1
_GPUS = ("opencl", "vulkan")
_NAIVE, _POOLED = 1, 2  # TVM's allocators
_PART_BYTES = 1 << 25


class RunningServer(Device):
    def __init__(self, spec: DeviceSpec) -> None:
        self.name = spec.text
        self.spec = spec

    def boards(self) -> int:
        """Return how many sessions can be had at once."""
        tracked = self.spec.kind == "tracker"
        return call_in_child("crossdeploy.device.rpc:count_servers", self.spec) if tracked else 1


@dataclass(frozen=True)
class RemoteRun:
    library: Path
    inputs: Sequence[Path]
    outputs: Path
    repeat: int
    warmup: int
    seed: int = 0
    cpu_variant: str = ""  # the first run's holds for the whole session


def reach(spec: DeviceSpec) -> None:
    """Check that a server can be had, without importing TVM here."""
    call_in_child("crossdeploy.device.rpc:greet", spec)


def greet(spec: DeviceSpec) -> None:
    connect(spec, QUICK_SECONDS)


def connect(spec: DeviceSpec, seconds: int) -> Any:
    """Return a session of TVM's client, which the server ends after `seconds`. This imports TVM."""
    from tvm import rpc

    def attempt() -> Any:
        if spec.kind == "rpc":
            return rpc.connect(spec.host, spec.port, session_timeout=seconds)
        tracker = rpc.connect_tracker(spec.host, spec.port)
        queues = tracker.summary()["queue_info"]
        if spec.key not in queues:
            fix = f"start one with: scons serve tracker={spec.host}:{spec.port} key={spec.key}"
            raise Unavailable(f"the tracker has no '{spec.key}' (it has: {', '.join(queues) or 'none'})", fix)
        return tracker.request(spec.key, session_timeout=seconds)

    try:
        return _within(QUICK_SECONDS, attempt)
    except TimeoutError:
        fix = "check the address; a server takes one client at a time, so wait for the other to leave"
        raise Unavailable(f"{spec.text} did not answer within {QUICK_SECONDS} s", fix) from None
    except (OSError, RuntimeError, ValueError) as error:
        fix = "check the address; a server listens on its own loopback only, unless it is started with --host"
        raise Unavailable(f"cannot connect to {spec.text}: {_last_line(error)}", fix) from None


def count_servers(spec: DeviceSpec) -> int:
    """Return how many servers a tracker has under the key, busy or free. Meant for a child process."""
    from tvm import rpc

    greet(spec)  # for its messages
    servers = _within(
        QUICK_SECONDS, lambda: rpc.connect_tracker(spec.host, spec.port).summary()["server_info"]
    )
    return max(1, sum(server["key"] == f"server:{spec.key}" for server in servers))


def run_remotely(
    spec: DeviceSpec, runs: Sequence[RemoteRun], seconds: int, backend: str
) -> list[dict[str, Any]]:
    """Do in one session what model_run does, and return its reports, less memory. For a child process."""
    session = connect(spec, seconds)

    @functools.cache
    def load(library: Path) -> Callable[[RemoteRun], list[float]]:
        session.upload(str(library))
        if (weights := library.with_suffix(".weights")).exists():
            _upload_in_parts(session, weights)
        description = description_in(library)
        if "splits" in description or "state" in description:
            handle = session.get_function("crossdeploy.open_model")(library.name)
            return lambda run: _run_in_handle(session, handle, run, len(description["inputs"]))
        module = session.load_module(library.name)
        return lambda run: _run(session, module, run, backend)

    def report(run: RemoteRun) -> dict[str, Any]:
        if run.cpu_variant:
            session.get_function("crossdeploy.use_cpu_variant")(run.cpu_variant)
        return _report(session, run, load(run.library)(run), backend)

    try:
        return _within(seconds, lambda: list(map(report, runs)))
    except TimeoutError:
        raise UserError(f"{spec.text} did not finish within {seconds} s", "check the connection") from None
    except (OSError, RuntimeError, ValueError, TypeError, AttributeError) as error:
        fix = "check that the server is the tvm_rpc of a bundle for this same board, and read its log"
        names = " or ".join(dict.fromkeys(run.library.name for run in runs))
        raise ProgramFailed(f"{names} failed on {spec.text}: {_last_line(error)}", fix) from None


def _upload_in_parts(session: Any, file: Path) -> None:
    """One message holds less than 2 GB."""
    send, append = map(session.get_function, ("tvm.rpc.server.upload", "crossdeploy.append"))
    with file.open("rb") as source:
        while part := source.read(_PART_BYTES):
            send(file.name, part)
            send = append


def _run_in_handle(session: Any, model: Any, run: RemoteRun, count: int) -> list[float]:
    import numpy
    import tvm

    seed = int(numpy.uint64(run.seed).view(numpy.int64))
    model("reset")
    for step, files in enumerate(split_steps(run.inputs, count)):
        if step:
            model("run", seed)
        for index, path in enumerate(files):
            model("set_input", index, tvm.runtime.tensor(numpy.load(path), session.cpu()))
    times = [model("peek", seed) for _ in range(run.warmup + run.repeat)]
    for index in range(model("output_count")):
        numpy.save(run.outputs / f"{index}.npy", model("get_output", index).numpy())
    return times[run.warmup :]


def _run(session: Any, module: Any, run: RemoteRun, backend: str) -> list[float]:
    """Return each run's milliseconds."""
    import numpy
    import tvm

    on_gpu = backend in _GPUS
    device = session.device(backend if on_gpu else "cpu")
    machine = module["vm_load_executable"]()
    kind = device.dlpack_device_type() % tvm.rpc.base.RPC_SESS_MASK
    # A GPU's library has its own pool. The second device is the CPU, for shapes.
    machine["vm_initialization"](kind, 0, _NAIVE if on_gpu else _POOLED, _CPU, 0, _POOLED)
    # TVM's pool would keep the buffers of every size that this session has run.
    session.get_function("vm.builtin.memory_manager.clear")()
    arrays = [numpy.load(path) for path in run.inputs]
    # A model with random operators has one more parameter: the seed, and the number of the run.
    if machine["get_function_arity"]("main") == len(arrays) + 1:
        arrays.append(numpy.array([run.seed, 0], numpy.uint64))
    machine["set_input"]("main", *(tvm.runtime.tensor(array, device) for array in arrays))
    for _ in range(run.warmup):
        machine["invoke_stateful"]("main")
    timer = machine.time_evaluator("invoke_stateful", device, number=1, repeat=run.repeat)
    times = [seconds * 1e3 for seconds in timer("main").results]
    count = machine["get_output_arity"]("main")
    for index, position in enumerate([()] if count < 0 else [(index,) for index in range(count)]):
        numpy.save(run.outputs / f"{index}.npy", machine["get_output"]("main", *position).numpy())
    return times


def _report(session: Any, run: RemoteRun, times: Sequence[float], backend: str) -> dict[str, Any]:
    import numpy

    quantiles = {"min_ms": 0, "median_ms": 0.5, "p90_ms": 0.9, "p99_ms": 0.99}
    report: dict[str, Any] = {name: float(numpy.quantile(times, share)) for name, share in quantiles.items()}
    with contextlib.suppress(AttributeError):  # an older server, which knows of no variants
        if variant := session.get_function("crossdeploy.cpu_variant")(run.library.name):
            report["cpu_variant"] = str(variant)
    gpu = (
        {
            "name": session.device(backend).device_name,
            "software": bool(session.get_function(f"crossdeploy.{backend}.is_software")()),
        }
        if backend in _GPUS
        else {}
    )
    return {**report, **({"gpu": gpu} if gpu else {}), "repeat": run.repeat, "warmup": run.warmup}


def _within(seconds: float, work: Any) -> Any:
    """TVM's client has no time limits of its own. A thread that is stuck in it ends with the process."""
    outcome: Future[Any] = Future()

    def attempt() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=attempt, daemon=True).start()
    return outcome.result(seconds)


def _last_line(error: Exception) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[-1]
