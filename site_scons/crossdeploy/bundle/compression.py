"""One gzip stream, compressed on every core. Blocks have a fixed size, so the cores change no byte."""

from __future__ import annotations

import os
import struct
import zlib
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, Any

BLOCK_BYTES = 1 << 20
_WINDOW_BYTES = 1 << 15  # how far back deflate looks
_SAMPLES, _SAMPLE_BYTES = 8, 2048
_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"  # no name, time or system


class ParallelGzip:
    """A file to write to, inside a `with`. zlib lets other threads run while it works."""

    def __init__(self, raw: IO[bytes], compresslevel: int, tee: Any = None, threads: int = 0) -> None:
        self._raw, self._level, self._tee = raw, compresslevel, tee
        self._threads = threads or min(os.cpu_count() or 1, 16)
        self._pool = ThreadPoolExecutor(self._threads)
        self._running: deque[Future[bytes]] = deque()
        self._pending = bytearray()
        self._before = b""
        self._size = self._crc = 0

    def __enter__(self) -> ParallelGzip:
        self._raw.write(_HEADER)
        return self

    def tell(self) -> int:
        return self._size

    def write(self, data: bytes) -> int:
        self._size += len(data)
        self._crc = zlib.crc32(data, self._crc)
        if self._tee:
            self._tee.update(data)
        self._pending += data
        while len(self._pending) > BLOCK_BYTES:
            self._start(zlib.Z_SYNC_FLUSH)
            while len(self._running) > 2 * self._threads:
                self._raw.write(self._running.popleft().result())
        return len(data)

    def _start(self, ending: int) -> None:
        block = bytes(self._pending[:BLOCK_BYTES])
        del self._pending[:BLOCK_BYTES]
        self._running.append(self._pool.submit(_deflate, block, self._before, self._level, ending))
        self._before = block[-_WINDOW_BYTES:]

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            if failure is None:
                self._start(zlib.Z_FINISH)
                for block in self._running:
                    self._raw.write(block.result())
                self._raw.write(struct.pack("<II", self._crc, self._size & 0xFFFFFFFF))
        finally:
            self._pool.shutdown(cancel_futures=True)


def _deflate(block: bytes, before: bytes, level: int, ending: int) -> bytes:
    strategy = zlib.Z_DEFAULT_STRATEGY if _has_repeats(block, level) else zlib.Z_RLE
    compressor = zlib.compressobj(level, wbits=-15, strategy=strategy, zdict=before)
    return compressor.compress(block) + compressor.flush(ending)


def _has_repeats(block: bytes, level: int) -> bool:
    """Most of deflate's time goes on looking for repeated strings, and trained weights have none."""
    if len(block) < BLOCK_BYTES:
        return True
    starts = range(0, BLOCK_BYTES, BLOCK_BYTES // _SAMPLES)
    sample = b"".join(block[start : start + _SAMPLE_BYTES] for start in starts)

    def size(strategy: int) -> int:
        compressor = zlib.compressobj(level, strategy=strategy)
        return len(compressor.compress(sample) + compressor.flush())

    return size(zlib.Z_DEFAULT_STRATEGY) < 0.99 * size(zlib.Z_RLE)
