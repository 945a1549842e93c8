"""State in the handle, through the Python module and so through the C API."""

import numpy as np
import pytest

from support.stateful import ByHand, stateful_bundle, tokens


@pytest.fixture
def opened(cd, shared):
    bundle, folder = stateful_bundle(shared)
    return lambda name: (cd.Model(bundle / f"models/{name}.so"), folder / f"{name}.onnx")


def assert_agree(ours, theirs):
    np.testing.assert_allclose(ours["logits"], theirs["logits"], atol=2e-5, strict=True)


def some(count, batch=1):
    return np.random.default_rng(count).integers(0, 37, (batch, count))


def test_a_cache_grows_until_it_is_full_and_starts_again(cd, opened):
    model, file = opened("decoder")
    assert (list(model.inputs), list(model.outputs)) == (["input_ids", "attention_mask"], ["logits"])
    for threads in (1, 2):
        reference, past, model.threads = ByHand(file), 0, threads
        for count in (3, 1, 1, 60, 4, 1, 59, 1, 19):
            feed, past = tokens(some(count), past), past + count
            assert_agree(model.run(feed), reference.run(feed))
        with pytest.raises(
            cd.Error, match="the state is full: it would grow to 151, and the most is 150"
        ) as full:
            model.run(tokens(some(2), past))
        assert full.value.status == cd.Status.STATE
        assert_agree(model.run(tokens([5], past)), reference.run(tokens([5], past)))
        model.reset()


def test_a_failed_run_or_a_peek_leaves_the_cache(cd, opened):
    model, file = opened("decoder")
    reference = ByHand(file)
    assert_agree(model.run(tokens([1, 2, 3], 0)), reference.run(tokens([1, 2, 3], 0)))
    with pytest.raises(cd.Error, match="the index 99 is out of range"):
        model.run(tokens([4, 99], 3))
    with pytest.raises(cd.Error, match="must be 4: past_sequence_length is 3 in the state") as mistake:
        model.run(tokens([4], 0))
    assert mistake.value.status == cd.Status.ARGUMENT
    model.peek(tokens([7, 8, 9], 3))
    assert_agree(model.run(tokens([4], 3)), reference.run(tokens([4], 3)))


def test_fresh_state_takes_the_batch_size_of_the_inputs(cd, opened):
    model, file = opened("decoder")
    for batch in (3, 2):
        reference = ByHand(file, batch)
        for count, past in ((5, 0), (1, 5)):
            feed = tokens(some(count, batch), past)
            feed["attention_mask"][0, 0] = 0
            assert_agree(model.run(feed), reference.run(feed))
        with pytest.raises(
            cd.Error, match=f"batch_size is 1 in input input_ids and {batch} in the state .*reset"
        ):
            model.run(tokens([1], 6))
        model.reset()


def test_handles_do_not_share_state(opened):
    (first, _), (second, _) = opened("decoder"), opened("decoder")
    expected = first.run(tokens([1, 2], 0))
    assert_agree(second.run(tokens([1, 2], 0)), expected)


def test_a_merged_decoder_keeps_the_encoders_cache_and_replaces_it(opened):
    model, file = opened("merged")
    reference, random = ByHand(file), np.random.default_rng(0)
    for length in (30, 7):
        for count, cached in ((4, False), (1, True), (5, True), (1, True)):
            feed = {
                "input_ids": some(count),
                # With the cache, this is not read. Were the other side run too, the answer would change.
                "encoder_hidden_states": random.normal(size=(1, length, 16)).astype(np.float32),
                "use_cache_branch": np.array([cached]),
            }
            assert_agree(model.run(feed), {"logits": reference.run(feed)["logits"][:, -1:]})


def test_fixed_state(cd, opened):
    model, _ = opened("stream")

    def step(i, x):
        outputs = model.run({"i": i, "x": np.full(16, x, np.float32)})
        return outputs["new_sum"].tolist(), outputs["change"][0], outputs["new_count"]

    for _ in range(2):
        assert step([1, 2], 5) == ([1, 4], 5, 1)
        assert step([3, 0], 7) == ([10, 4], 2, 2)
        with pytest.raises(cd.Error, match="the index 4 is out of range"):
            step([1, 4], 100)
        assert step([1, 1], 8) == ([11, 5], 1, 3)
        model.reset()
