"""The CPU's clock and the board's temperature while something runs, where the kernel shows them."""

from __future__ import annotations

import contextlib
import re
import shlex
import subprocess
from collections.abc import Iterator

from crossdeploy.device.transport import QUICK_SECONDS, Transport
from crossdeploy.device.watch import Watch

# Built-in commands only, apart from the sleep, so that watching costs the model next to nothing.
# Android's shell, mksh, has echo built in, but not printf.
_SAMPLING = """cd {system} || exit
add() {{ kind=$1; shift; for file; do read -r value <"$file" && line="$line $kind=$value"; done; }}
while :; do
  line=sample; add khz devices/system/cpu/cpufreq/policy*/scaling_cur_freq
  add heat class/thermal/thermal_zone*/temp; echo "$line"
  [ -n "$begun" ] || echo sampling; begun=1
  sleep 0.5 >/dev/null || sleep 1 >/dev/null || exit
done"""
_PLAUSIBLE_CELSIUS = (1, 150)  # phones list voltages and switched-off sensors among their thermal zones


@contextlib.contextmanager
def sensors(transport: Transport, system: str = "/sys") -> Iterator[dict[str, list[float]]]:
    """Yield growing lists of samples: the fastest core's `clock_mhz`, the hottest `temperature_c`."""
    samples: dict[str, list[float]] = {}

    def note(line: str) -> None:
        clocks = [int(khz) / 1000 for khz in re.findall(r"khz=(\d{1,9})\b", line)]
        heats = [int(heat) / 1000 for heat in re.findall(r"heat=(\d{1,9})\b", line)]
        heats = [heat for heat in heats if _PLAUSIBLE_CELSIUS[0] <= heat <= _PLAUSIBLE_CELSIUS[1]]
        for name, values in (("clock_mhz", clocks), ("temperature_c", heats)):
            if values:
                samples.setdefault(name, []).append(max(values))

    script = _SAMPLING.format(system=shlex.quote(system))
    with transport.started(["sh", "-c", script], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
        Watch(child, "^sampling", note).match("reading the sensors", QUICK_SECONDS)
        yield samples
