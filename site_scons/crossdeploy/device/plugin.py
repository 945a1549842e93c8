"""device=NAME:ADDRESS, where another package provides NAME."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any

from crossdeploy.core import plugins
from crossdeploy.core.errors import UserError
from crossdeploy.device.spec import DeviceSpec
from crossdeploy.device.streams import StreamTransport


class PluginTransport(StreamTransport):
    def __init__(self, spec: DeviceSpec) -> None:
        self.name = spec.text
        self._spec = spec
        self._plugin = plugins.load(plugins.TRANSPORTS, spec.kind, "shell_command")
        self.emulated = bool(getattr(self._plugin, "EMULATED", False))

    def shell_command(self, script: str) -> list[str]:
        return list(self._plugin.shell_command(self._spec.key, script))

    def forward(self, port: int, local_port: int = 0) -> AbstractContextManager[int]:
        return self._optional("forward")(self._spec.key, port, local_port)

    def reverse(self, host: str, port: int) -> AbstractContextManager[tuple[str, int]]:
        return self._optional("reverse")(self._spec.key, host, port)

    def _optional(self, name: str) -> Any:
        if not hasattr(self._plugin, name):
            fix = f"use device=ssh://[USER@]HOST or device=adb, or add {name}() to that package"
            place = plugins.provider(plugins.TRANSPORTS, self._spec.kind)
            raise UserError(f"{self.name} cannot forward a port", fix, place)
        return getattr(self._plugin, name)
