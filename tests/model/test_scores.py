"""The gate's limits, on outputs that are made up to sit on either side of them."""

import numpy as np
import pytest

from crossdeploy.config.model import Limits
from crossdeploy.core.errors import UserError
from crossdeploy.model.accuracy.scores import Labels, Scores


def scores_of(expected, found, label=None):
    scores = Scores(outputs=[{"name": "y", "shape": [1, 4], "dtype": "float32"}], takes_photos=True)
    for _ in range(20):
        # The shared offset keeps the cosine near 1 whatever the class is.
        scores.add([np.float32([expected]) + 100], [np.float32([found]) + 100], label)
    return scores


def test_a_clear_change_of_class_fails_though_the_cosine_is_high():
    (missed,) = scores_of([3, 1, 0, 0], [1, 3, 0, 0]).shortfalls(Limits(), "int8")
    assert "top-1 changes" in missed


def test_a_near_tie_passes_unless_the_file_sets_a_limit():
    scores = scores_of([3, 2.9, 0, 0], [2.9, 3, 0, 0])
    assert not scores.shortfalls(Limits(), "int8")
    assert scores.shortfalls(Limits(min_top1_agreement=90), "int8") == ["top-1 agreement 0.0% is below 90%"]


def test_only_a_drop_in_labelled_top1_fails():
    assert not scores_of([3, 2.9, 0, 0], [2.9, 3, 0, 0], label=1).shortfalls(Limits(), "int8")
    (missed,) = scores_of([3, 2.9, 0, 0], [2.9, 3, 0, 0], label=0).shortfalls(Limits(), "int8")
    assert "top-1 drops by 100.0 points" in missed


def test_each_output_may_have_a_limit_of_its_own():
    scores = scores_of([3, 0, 0, 0], [90, 0, 0, 0])
    assert scores.shortfalls(Limits(), "int8")
    assert not scores.shortfalls(Limits(outputs={"y": {"min_cosine": 0.9}}), "int8")
    with pytest.raises(UserError, match="not an output"):
        scores.shortfalls(Limits(outputs={"z": {}}), "int8")


def test_labels_must_be_whole(tmp_path):
    file = tmp_path / "labels.txt"
    file.write_text("my cat.jpg 281\n\n")
    assert Labels(file).of("cats/my cat.jpg") == 281
    with pytest.raises(UserError, match=r"no label for dog\.jpg"):
        Labels(file).of("dog.jpg")
    file.write_text("a.jpg 1\nb.jpg cat\n")
    with pytest.raises(UserError, match=r"labels\.txt:2:1"):
        Labels(file)
