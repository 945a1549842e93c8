"""A model's inputs or outputs in a folder, as 0.npy, 1.npy and so on."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np


def save_arrays(folder: Path, arrays: Sequence[np.ndarray]) -> list[Path]:
    import numpy as np

    folder.mkdir(parents=True, exist_ok=True)
    files = [folder / f"{position}.npy" for position in range(len(arrays))]
    for file, array in zip(files, arrays, strict=True):
        np.save(file, array)
    return files


def array_files(folder: Path) -> list[Path]:
    """Return the files in order, up to the first that is missing."""
    files = (folder / f"{position}.npy" for position in itertools.count())
    return list(itertools.takewhile(Path.exists, files))


def load_arrays(folder: Path) -> list[np.ndarray]:
    import numpy as np

    return [np.load(file) for file in array_files(folder)]
