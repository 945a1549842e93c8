"""A dimension whose size is chosen when the model runs."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from crossdeploy.config.nodes import YamlNode
from crossdeploy.core.errors import UserError


@dataclass(frozen=True, kw_only=True)
class OpenDimension:
    """It is `least`, or that and any number of steps, up to `greatest`."""

    least: int
    greatest: int
    step: int
    typical: int
    choices: tuple[int, ...] = ()  # if it is one of a list, those

    def facts(self) -> dict[str, Any]:
        """Return it as a model's description gives it."""
        facts = {"min": self.least, "max": self.greatest, "step": self.step, "typical": self.typical}
        return facts | ({"values": list(self.choices)} if self.choices else {})


def read_dimension(given: Any) -> int | OpenDimension:
    if isinstance(given, int):
        return given
    if isinstance(given, list):
        choices = tuple(sorted(set(given)))
        if len(choices) == 1:
            return choices[0]
        step = math.gcd(*(size - choices[0] for size in choices))
        return OpenDimension(
            least=choices[0], greatest=choices[-1], step=step, typical=given[0], choices=choices
        )
    step = given.get("step", 1)
    least = given.get("min", step)
    greatest = given["max"] - (given["max"] - least) % step
    # A size that is only a limit is seldom reached, so the default lies between the two by proportion.
    middle = least + max(math.isqrt(max(least, 1) * greatest) - least, 0) // step * step
    if least == greatest:
        return least
    return OpenDimension(least=least, greatest=greatest, step=step, typical=given.get("typical", middle))


def dimension_mistakes(name: str, node: YamlNode) -> Iterator[UserError]:
    if not isinstance(node.value, dict):
        return
    step = node.get("step", 1)
    least, greatest = node.get("min", step), node.get("max")
    if least > greatest:
        yield node["max"].error(f"'{name}' allows no size: its max is less than {least}", "raise 'max'")
    elif "typical" in node and node.get("typical") not in range(least, greatest + 1, step):
        steps = f" in steps of {step}" if step > 1 else ""
        cause = f"the typical size of '{name}' is not one of its sizes"
        yield node["typical"].error(cause, f"choose one from {least} to {greatest}{steps}")
