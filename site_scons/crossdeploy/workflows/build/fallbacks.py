"""Taking a board's or a model's stand-in when the real one is unavailable, and saying so."""

from __future__ import annotations

from dataclasses import dataclass

from crossdeploy.core.errors import Unavailable


@dataclass(frozen=True, kw_only=True)
class Fallback:
    kind: str  # board or model
    asked_for: str
    used: str
    loss: str
    reason: Unavailable

    def _details(self) -> str:
        loss = f"\n  with {self.used}: {self.loss}" if self.loss else ""
        return f"\n  why: {self.reason.cause}{loss}"

    def __str__(self) -> str:
        fix = self.reason.fix.replace("\n", "\n    ")
        head = f"fallback: the {self.kind} {self.used} stands in for {self.asked_for}"
        return f"{head}{self._details()}\n  to get {self.asked_for}: {fix}"

    def refusal(self) -> Unavailable:
        head = f"the {self.kind} {self.asked_for} is unavailable, and no fallback is allowed here"
        return Unavailable(head + self._details(), self.reason.fix, self.reason.place)

    def facts(self) -> dict[str, str]:
        """For the manifest. The reason is left out, since it differs from machine to machine."""
        return {"kind": self.kind, "asked_for": self.asked_for, "used": self.used, "notice": self.loss}
