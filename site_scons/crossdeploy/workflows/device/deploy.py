"""Gets a built bundle onto a device: for good, or only to try it."""

from __future__ import annotations

import shlex
from pathlib import Path

from crossdeploy.core.errors import Unavailable, UserError, raise_all
from crossdeploy.core.files import read_json
from crossdeploy.device.facts import read_facts
from crossdeploy.device.fitness import misfits
from crossdeploy.device.rpc import RunningServer
from crossdeploy.device.transport import Transport
from crossdeploy.device.versions import Placed, Versions
from crossdeploy.native.kernel.finish import INSTALLER
from crossdeploy.workflows.build.plan import BundlePlan

_NAMES_SHOWN = 5
_INSTALL_SECONDS = 600  # depmod reads every module of the kernel


def refuse_fallback(plan: BundlePlan) -> None:
    """A stand-in that reached a board unasked would be taken for the real thing."""
    if plan.fallbacks:
        models = ",".join(model.model.name for model in plan.models)
        by_name = f"target={plan.board.name}" + (f" model={models}" if models else "")
        raise UserError(
            f"{plan.name} is a fallback, which is deployed only when it is asked for by its own name",
            f"get what the real one needs (strict=1 says what), or write {by_name}",
        )


def model_only_note(plan: BundlePlan) -> str:
    cause = f"{plan.name} is model-only: it lacks the vendor's runtime, so model_run cannot run it"
    return f"note: {cause}\n  to get it: {plan.model_only}"


def deploy(plan: BundlePlan, transport: Transport) -> Placed:
    refuse_fallback(plan)
    _check_kernel(plan, transport)
    _check_device(plan, plan.folder, transport)
    return Versions(transport, plan.board.device_dir, plan.name).deploy(plan.folder)


def _check_kernel(plan: BundlePlan, transport: Transport) -> None:
    if plan.board.kernel and not transport.emulated:
        built = read_json(plan.folder / "manifest.json")["kernel"]["release"]
        if (running := transport.shell("uname -r").strip()) != built:
            cause = f"{transport.name} runs the kernel {running}, and the modules are for {built}"
            raise plan.board.kernel.node["headers"].error(
                cause, f"give the headers of {running}, or boot {built}"
            )


def load_modules(placed: Placed, transport: Transport) -> str:
    """Install and load a deployed bundle's kernel modules, and return what the installer says."""
    if transport.emulated:
        raise UserError(f"{transport.name} has no kernel to load modules in", "name the board with device=")
    installer = f"{_installer(placed)} --load"
    try:
        script = f'if [ "$(id -u)" = 0 ]; then {installer}; else sudo -n {installer}; fi'
        return transport.shell(script, timeout=_INSTALL_SECONDS).strip()
    except UserError as error:
        fix = f"run this on the board, and read dmesg if it fails there too: sudo {installer}"
        raise UserError(
            f"the bundle is deployed, but its modules are not loaded: {error.cause}", fix
        ) from None


def modules_note(placed: Placed) -> str:
    fix = f"add load_modules=1, or run this on the board: sudo {_installer(placed)} --load"
    return f"note: the kernel modules are neither installed nor loaded\n  to do both: {fix}"


def _installer(placed: Placed) -> str:
    return shlex.quote(f"{placed.path}/kernel/{INSTALLER}")


def roll_back(plan: BundlePlan, transport: Transport) -> Placed:
    """The plan gives only a name: nothing need be built."""
    return Versions(transport, plan.board.device_dir, plan.name).roll_back()


def trial_copy(plan: BundlePlan, device: Transport | RunningServer, folder: Path | None = None) -> str:
    """Return the path by which a device knows the bundle, sending it if need be. What is deployed stays."""
    folder = (folder or plan.runnable_folder).absolute()
    _refuse_unreachable_hardware(plan, device)
    if isinstance(device, RunningServer):
        return str(folder)
    _check_device(plan, folder, device)
    if not device.remote:
        return str(folder)
    return Versions(device, plan.board.device_dir, plan.name).trial(folder).path


def _refuse_unreachable_hardware(plan: BundlePlan, device: Transport | RunningServer) -> None:
    if not (hardware := plan.models and plan.models[0].backend.hardware):
        return
    if device.emulated or isinstance(device, RunningServer):
        cause = f"{plan.name} needs the board's {hardware}, which {device.name} does not give it"
        raise Unavailable(
            cause, "name the board with device=ssh://HOST; without device=, verify simulates it"
        )
    if plan.model_only:
        raise Unavailable(f"{plan.name} is model-only, so model_run cannot run it", plan.model_only)


def _check_device(plan: BundlePlan, folder: Path, transport: Transport) -> None:
    if not transport.emulated:
        libraries = read_json(folder / "manifest.json")["system_libraries"]
        raise_all(list(misfits(plan.board, libraries, read_facts(transport), transport.name)))


def deployed_text(placed: Placed, transport: Transport) -> str:
    if not placed.changed:
        return f"deployed already: {placed.path} on {transport.name}"
    sent = ", ".join(placed.sent) if len(placed.sent) <= _NAMES_SHOWN else f"{len(placed.sent)} files"
    return (
        f"deployed: {placed.path} on {transport.name}\n  sent: {sent or 'nothing, since it had every file'}"
    )
