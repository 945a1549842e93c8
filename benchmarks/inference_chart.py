"""Draws docs/images/inference.svg from the results of inference.py, and prints the table of docs/speed.md."""

import argparse
import json
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
PEERS = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO", "mnn": "MNN", "xnnpack": "XNNPACK"}
_COLOURS = ("#1f6fb2", "#e08a1e")  # for each number of threads
_WIDTH, _LEFT, _RIGHT, _TOP, _ROW = 720, 170, 130, 64, 28

Row = dict[str, Any]


def by_model(rows: list[Row]) -> dict[str, list[Row]]:
    models: dict[str, list[Row]] = {}
    for row in rows:
        models.setdefault(row["model"], []).append(row)
    return models


def _text(x: float, y: float, words: str, anchor: str = "start", size: int = 12) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" font-size="{size}">{words}</text>'


def _bar(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="10" fill="{colour}"/>'


def chart(results: dict[str, Any]) -> str:
    models = by_model(results["rows"])
    scale = (_WIDTH - _LEFT - _RIGHT) / max(1.0, *(row["ratio"] for row in results["rows"]))
    bottom, parity = _TOP + _ROW * len(models), _LEFT + scale
    title = f"Our time over the fastest peer's, on {results['machine']['cpu']} (shorter is better)"
    parts = [
        f"<title>{title}</title>",
        '<rect width="100%" height="100%" fill="#fff"/>',
        _text(12, 24, title, size=15),
        f'<path d="M{parity:.0f} {_TOP - 4}V{bottom}" stroke="#888" stroke-dasharray="3"/>',
        _text(parity, bottom + 16, "the fastest peer", "middle"),
    ]
    for place, (row, colour) in enumerate(zip(next(iter(models.values())), _COLOURS, strict=False)):
        label = f"{row['threads']} thread{'s' * (row['threads'] > 1)}"
        parts += [_bar(_LEFT + 100 * place, 38, 10, colour), _text(_LEFT + 100 * place + 15, 47, label)]
    for index, (name, rows) in enumerate(models.items()):
        top = _TOP + _ROW * index
        parts.append(_text(_LEFT - 8, top + 15, name, "end"))
        for place, (row, colour) in enumerate(zip(rows, _COLOURS, strict=False)):
            y, width = top + 11 * place, row["ratio"] * scale
            label = f"{row['ratio']:.2f} of {PEERS[row['fastest_peer']]}"
            parts += [_bar(_LEFT, y, width, colour), _text(_LEFT + width + 5, y + 9, label, size=10)]
    box = f'viewBox="0 0 {_WIDTH} {bottom + 28}" width="{_WIDTH}" font-family="sans-serif"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {box}>', *parts, "</svg>\n"])


def table(results: dict[str, Any]) -> str:
    """Times are those of the first number of threads."""
    models = by_model(results["rows"])
    threads = [
        f"Ratio, {row['threads']} thread{'s' * (row['threads'] > 1)}" for row in next(iter(models.values()))
    ]
    lines = [["Model", "Ours", *PEERS.values(), *threads]]
    lines.append(["---"] * len(lines[0]))
    for name, rows in models.items():
        times = rows[0]["absent"] | {key: f"{ms:.1f}" for key, ms in rows[0]["ms"].items()}
        cells = [times.get(key, "") for key in ("crossdeploy", *PEERS)]
        lines.append([f"`{name}`", *cells, *(f"{row['ratio']:.2f}" for row in rows)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="?", default=ROOT / "benchmarks/results/inference.json")
    parser.add_argument("--svg", type=Path, default=ROOT / "docs/images/inference.svg")
    arguments = parser.parse_args()
    results = json.loads(arguments.results.read_text())
    arguments.svg.parent.mkdir(parents=True, exist_ok=True)
    arguments.svg.write_text(chart(results))
    print(table(results))


if __name__ == "__main__":
    main()
