"""A sample of a model with state is several steps: its inputs over and over, in one flat list.

The steps run from the state as it starts, and the answer is the last one's outputs, which all the others
lead up to. Nothing heavy is imported here.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    import numpy as np

Entry = Mapping[str, Any]  # one of the "state" in a model's description
Item = TypeVar("Item")


def split_steps(items: Sequence[Item], count: int) -> list[Sequence[Item]]:
    """`count` is the number of the model's inputs."""
    return [items[start : start + count] for start in range(0, len(items), count)] if count else [items]


def starting_shape(entry: Entry, inputs: Sequence[np.ndarray]) -> list[int]:
    """The least sizes, but for those that it shares with the inputs."""
    likes = [dim and dim.get("like") for dim in entry.get("dims") or [None] * len(entry["shape"])]
    return [inputs[at[0]].shape[at[1]] if at else n for n, at in zip(entry["shape"], likes, strict=True)]


def run_steps(
    run: Callable[[list[np.ndarray]], list[np.ndarray]],
    state: Sequence[Entry],
    count: int,
    arrays: Sequence[np.ndarray],
) -> list[np.ndarray]:
    """`run` takes `count` inputs and then the state, and gives its results and then the state's outputs."""
    import numpy as np

    held: dict[int, np.ndarray] = {}
    for inputs in split_steps(arrays, count):
        given = [
            held[n] if n in held else np.zeros(starting_shape(entry, inputs), entry["dtype"])
            for n, entry in enumerate(state)
        ]
        results = run([*inputs, *given])
        shown = len(results) - len(state)
        held |= {n: array for n, array in enumerate(results[shown:]) if array.size}
    return results[:shown]
