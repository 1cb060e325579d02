import numpy as np
import pytest
import torch

from fairseq_speech_ext.pretrained.chunks import run_in_chunks, stream_chunks


def test_a_network_that_sees_no_further_than_the_context_gives_what_one_run_gives():
    rng = np.random.default_rng(0)
    network = torch.nn.ConvTranspose1d(2, 3, 15, stride=3, padding=6)
    for _ in range(200):
        frames, longest = rng.integers(1, 150), rng.integers(14, 40)
        fade, multiple = rng.integers(0, 5), rng.integers(1, 5)
        x, parts = torch.tensor(rng.normal(size=(2, frames))).float(), []

        def run(part, x=x, parts=parts):
            parts.append(part)
            return network(x[:, part]).T

        found = run_in_chunks(
            run, frames, longest=longest, context=2, fade=fade, scale=3, multiple=multiple
        )
        np.testing.assert_allclose(found, network(x).T.detach(), atol=1e-5)
        assert all(p.stop - p.start <= longest and p.start % multiple == 0 for p in parts)
        assert (len(parts) == 1) == (frames <= longest)


def test_chunks_that_disagree_are_joined_without_a_step():
    levels = iter([0.0, 1.0, 0.0])

    def run(part):
        return np.full((part.stop - part.start) * 100, next(levels))

    joined = run_in_chunks(run, 100, longest=40, context=3, fade=2, scale=100)
    assert joined.max() == 1 and np.abs(np.diff(joined)).max() < 0.01


def test_a_stream_runs_one_chunk_for_each_block_and_leaves_its_input_alone():
    rows, parts = np.arange(100.0), []

    def run(part):
        parts.append(part)
        return rows[part]

    lengths = {"longest": 30, "context": 2, "fade": 3}
    assert [len(parts) for _ in stream_chunks(run, 100, **lengths)] == [1, 2, 3, 4, 5]
    assert [len(block) for block in stream_chunks(run, 100, whole=100, **lengths)] == [100]
    assert rows.tolist() == list(range(100))


def test_a_wrong_scale_and_an_overlap_as_long_as_a_chunk_are_refused():
    with pytest.raises(ValueError, match="5 frames gave 7 rows"):
        run_in_chunks(lambda part: np.zeros(7), 5, longest=10, context=1)
    with pytest.raises(ValueError, match="too short"):
        run_in_chunks(lambda part: np.zeros(5), 5, longest=10, context=5)
