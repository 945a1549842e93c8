"""A model that shows what the runtime made of a frame."""

from pathlib import Path

from support.models import make_model, node, write_model

WITHOUT_TVM = "CROSSDEPLOY_TEST_WITHOUT_TVM"  # set for the process that loads the runtime itself
PROGRAMS = Path(__file__).with_name("programs")
LABELS = ("red", "grün", "blue 🐟")


def pixels_model(folder):
    """`seen` is the 4 by 6 input itself, in levels of 0 to 255; `scores` are the means of its colours."""
    nodes = [node("Relu", "photo", "seen"), node("ReduceMean", "photo", "scores", axes=[2, 3], keepdims=0)]
    settings = "labels: {path: colours.txt}\ninputs:\n  photo: {image: {fit: stretch, scale: 1}}\n"
    file = write_model(
        folder, "pixels", make_model(nodes, {"photo": [1, 3, 4, 6]}, ["scores", "seen"]), settings
    )
    (folder / "colours.txt").write_text("\n".join(LABELS) + "\n", encoding="utf-8")
    return file
