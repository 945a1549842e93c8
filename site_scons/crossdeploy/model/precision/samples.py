"""Streams samples from photos, .npy and .npz files. An array file may hold one sample or a stack of them.

For a model whose state does not grow, a stack is a stream: each sample also has the steps that lead up to it.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from crossdeploy.core.errors import UserError, raise_all
from crossdeploy.core.locations import shown
from crossdeploy.model.accuracy.input_shapes import Description, sizes_in
from crossdeploy.model.accuracy.preprocess import fit_array, fitted_shape, load_input
from crossdeploy.model.precision.plan import HOLD_OUT_EVERY, SampleSet, spread

_MAX_ERRORS = 10
_STREAM_STEPS = 8  # the most that one sample of a stream has


class Sample(NamedTuple):
    name: str  # the file's, within the folder; with #N for one of a stack
    inputs: list[np.ndarray]


class _Stack:
    """One input's array in a file, read a sample at a time."""

    def __init__(self, stream: IO[bytes], description: Description, place: str) -> None:
        self.stream, self.description, self.place = stream, description, place
        old = np.lib.format.read_magic(stream) == (1, 0)
        header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        shape, self.fortran, self.dtype = header(stream)
        self.start = stream.tell()
        stacked = fitted_shape(shape, description) is None and bool(shape)
        self.count, self.shape = (shape[0], shape[1:]) if stacked else (1, shape)
        if self.dtype.kind not in "fiub" or fitted_shape(self.shape, description) is None or not self.count:
            fit_array(np.broadcast_to(np.zeros((), self.dtype), shape), description, place)
        if self.fortran and self.count > 1:
            raise UserError("this stack is in Fortran order", "save numpy.ascontiguousarray of it", place)

    def read(self, index: int) -> np.ndarray:
        size = math.prod(self.shape) * self.dtype.itemsize
        self.stream.seek(self.start + index * size)
        array = np.frombuffer(self.stream.read(size), self.dtype).reshape(
            self.shape, order="F" if self.fortran else "C"
        )
        if not np.isfinite(array).all():
            raise UserError("this sample holds NaN or infinity", "replace or remove it", self.place)
        return fit_array(array, self.description, self.place)


class Samples:
    def __init__(self, source: SampleSet, inputs: Sequence[Description]) -> None:
        self.source, self.inputs = source, inputs
        entries, errors = [], []
        for file in source.files:
            try:
                entries += [(file, index) for index in range(self._count(file))]
            except UserError as error:
                errors.append(error)
        raise_all(errors[:_MAX_ERRORS])
        self.available = len(entries)
        if source.part != "all" and len(entries) > 1:
            held = source.part == "held out"
            entries = [
                e for n, e in enumerate(entries, 1) if ((len(entries) - n) % HOLD_OUT_EVERY == 0) == held
            ]
        self.entries = spread(entries, source.limit)

    def __len__(self) -> int:
        return len(self.entries)

    def __iter__(self) -> Iterator[Sample]:
        """Unreadable files are reported together, after the others."""
        errors: list[UserError] = []
        for file, group in itertools.groupby(self.entries, lambda entry: entry[0]):
            try:
                yield from self._read(file, [index for _, index in group])
            except UserError as error:
                errors.append(error)
                if len(errors) == _MAX_ERRORS:
                    break
        raise_all(errors)

    def _read(self, file: Path, indices: list[int]) -> Iterator[Sample]:
        name = file.name if file == self.source.folder else str(file.relative_to(self.source.folder))
        if _is_photo(file):
            yield Sample(name, [load_input(file, self.inputs[0])])
            return
        with self._opened(file) as stacks:
            for index in indices:
                first = max(index + 1 - _STREAM_STEPS, 0) if self.inputs[0].get("streams") else index
                arrays = [stack.read(step) for step in range(first, index + 1) for stack in stacks]
                yield Sample(f"{name}#{index}" if stacks[0].count > 1 else name, arrays)

    def _count(self, file: Path) -> int:
        if len(self.inputs) != 1 and file.suffix.lower() != ".npz":
            fix = "give .npz files, with an array under each input's name"
            raise UserError(
                f"the model has {len(self.inputs)} inputs, and this file holds one", fix, shown(file)
            )
        if _is_photo(file):
            return 1
        with self._opened(file) as stacks:
            counts = {stack.count for stack in stacks}
        if len(counts) != 1:
            raise UserError("its arrays hold different numbers of samples", "make them equal", shown(file))
        sizes_in(self.inputs, [fitted_shape(s.shape, s.description) or () for s in stacks], shown(file))
        return counts.pop()

    @contextlib.contextmanager
    def _opened(self, file: Path) -> Iterator[list[_Stack]]:
        try:
            with contextlib.ExitStack() as opened:
                streams: list[IO[bytes]]
                if file.suffix.lower() == ".npy":
                    streams = [opened.enter_context(file.open("rb"))]
                else:
                    archive = opened.enter_context(zipfile.ZipFile(file))
                    streams = [
                        opened.enter_context(archive.open(name)) for name in self._members(archive, file)
                    ]
                yield [_Stack(s, item, shown(file)) for s, item in zip(streams, self.inputs, strict=True)]
        except (ValueError, OSError, EOFError, SyntaxError, zipfile.BadZipFile, zlib.error) as error:
            cause = f"cannot read this as NumPy arrays of numbers: {error}"
            raise UserError(cause, "save it again with numpy.save or numpy.savez", shown(file)) from None

    def _members(self, archive: zipfile.ZipFile, file: Path) -> list[str]:
        present, wanted = archive.namelist(), [f"{item['name']}.npy" for item in self.inputs]
        if len(present) == len(wanted) == 1:
            return present
        if missing := [name.removesuffix(".npy") for name in wanted if name not in present]:
            cause = f"there is no array for input '{missing[0]}'"
            raise UserError(cause, "save each array under its input's name", shown(file))
        return wanted


def _is_photo(file: Path) -> bool:
    return file.suffix.lower() not in (".npy", ".npz")
