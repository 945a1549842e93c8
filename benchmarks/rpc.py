"""Times tvm_rpc against TVM's own Python server, through the same stock client, in one run.

    ./sconsw target=host
    .venv/bin/python benchmarks/rpc.py dist/host-runtime

Exits non-zero if a ratio, as printed, is above 1.00.
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from tvm import rpc

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT / "site_scons"), str(ROOT / "tests")]
from support import downloads  # noqa: E402

CALL_ROUNDS = 200
CALLS = 200
UPLOAD_ROUNDS = 5
UPLOAD_BYTES = 100_000_000

Job = Callable[[rpc.RPCSession], float]


@contextlib.contextmanager
def our_server(bundle: Path) -> Iterator[int]:
    argv = [bundle / "bin/tvm_rpc", "server", "--port=0", "--silent"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield int(server.stdout.readline().rpartition(":")[2])
        finally:
            server.terminate()


@contextlib.contextmanager
def python_server() -> Iterator[int]:
    # The server runs in a child process, and both it and this one import these.
    os.environ["PYTHONPATH"] = downloads.python_path(*downloads.TVM_RPC_NEEDS)
    sys.path.extend(os.environ["PYTHONPATH"].split(os.pathsep))
    server = rpc.Server(host="127.0.0.1", silent=True)
    try:
        yield server.port
    finally:
        server.terminate()


def round_trip(session: rpc.RPCSession) -> float:
    """Return the median time of a call that does next to nothing, in C++ on both servers."""
    call = session.get_function("runtime.RuntimeEnabled")
    return statistics.median(seconds(lambda: call("cpu")) for _ in range(CALLS))


def uploader(file: Path) -> Job:
    def upload(session: rpc.RPCSession) -> float:
        taken = seconds(lambda: session.upload(str(file)))
        session.remove(file.name)
        return taken

    return upload


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def compare(job: Job, count: int, ours: rpc.RPCSession, theirs: rpc.RPCSession) -> tuple[float, float]:
    """Return each server's median. They take turns, so that a busy machine slows both alike."""
    rounds = [(job(ours), job(theirs)) for _ in range(1 + count)][1:]
    return statistics.median(pair[0] for pair in rounds), statistics.median(pair[1] for pair in rounds)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("bundle", type=Path, help="an unpacked bundle that runs on this machine")
    bundle = parser.parse_args().bundle.absolute()
    with tempfile.TemporaryDirectory() as folder, our_server(bundle) as port, python_server() as their_port:
        file = Path(folder, "payload")
        file.write_bytes(np.random.default_rng(0).bytes(UPLOAD_BYTES))
        sessions = [rpc.connect("127.0.0.1", number) for number in (port, their_port)]
        results = {
            "round trip": compare(round_trip, CALL_ROUNDS, *sessions),
            "100 MB upload": compare(uploader(file), UPLOAD_ROUNDS, *sessions),
        }
        sessions.clear()
    print(f"{'':14}{'tvm_rpc':>14}{'Python server':>16}{'ratio':>8}")
    for name, (ours, theirs) in results.items():
        print(f"{name:14}{ours * 1e3:11.4f} ms{theirs * 1e3:13.4f} ms{ours / theirs:8.2f}")
    return int(any(round(ours / theirs, 2) > 1 for ours, theirs in results.values()))


if __name__ == "__main__":
    sys.exit(main())
