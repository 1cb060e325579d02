"""The C kernels and their NumPy versions agree with plain NumPy, and C refuses bad arrays."""

import io
import mmap
import pickle

import kaldiio
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks import av_hubert_baseline
from benchmarks.cold import drop_from_cache
from fairseq_speech_ext.data.draws import keyed_generator
from fairseq_speech_ext.dsp import bands
from fairseq_speech_ext.formats.video.frames import read_grey_video
from fairseq_speech_ext.kernels import reference

pytestmark = pytest.mark.integration
SEEDS = st.integers(0, 2**32).map(np.random.default_rng)


@pytest.fixture(scope="module", params=["C", "NumPy"])
def kernels(request):
    return request.getfixturevalue("native") if request.param == "C" else reference


def fenced(shape, dtype):
    """An array inside a larger one, and a check that nothing around it was written."""
    whole = np.full(int(np.prod(shape)) + 200, 77, dtype)
    return whole[99:-101].reshape(shape), lambda: (np.r_[whole[:99], whole[-101:]] == 77).all()


@pytest.mark.slow
@given(st.integers(0, 2**64 - 1))
def test_seeds_are_numpys(native, entropy):
    assert native.seed_words(entropy) == reference.seed_words(entropy)


def test_a_keyed_generator_spawns_and_pickles_like_any_other():
    ours = keyed_generator(1, "a")
    plain = np.random.default_rng(ours.bit_generator._seed_seq.entropy)
    assert ours.random() == plain.random()
    assert pickle.loads(pickle.dumps(ours)).random() == plain.random()
    if hasattr(plain, "spawn"):  # from NumPy 1.25
        assert ours.spawn(2)[1].random() == plain.spawn(2)[1].random()


@given(SEEDS, st.integers(0, 3), st.integers(1, 50), st.booleans(), st.sampled_from(["u1", "f4"]))
def test_a_crop_is_a_slice_scaled_in_float64(kernels, rng, count, size, mirror, dtype):
    height, width = size + rng.integers(9, size=2)
    frames = rng.integers(256, size=(count, height, width), dtype="u1")
    top, left = rng.integers([height - size + 1, width - size + 1]).tolist()
    mean, std = rng.random(), rng.random() + 0.01
    expected = frames[:, top : top + size, left : left + size][..., :: -1 if mirror else 1]
    out, is_fenced = fenced(expected.shape, dtype)
    kernels.crop_frames(out, frames, top, left, mirror, mean, std)
    if dtype == "f4":
        expected = ((expected / 255 - mean) / std).astype("f4")
    assert_array_equal(out, expected, strict=True)
    assert is_fenced()


@pytest.mark.slow
@pytest.mark.parametrize("scaling", [(0.421, 0.165), (0, 1), (0.5, 0.5), (100 / 255, 1e-3)])
def test_a_clip_has_the_originals_bits(kernels, corpus, scaling):
    path = str(min(corpus.glob("video/*.mp4")))
    expected = av_hubert_baseline.load_video(path, 88, *scaling)[..., 0]
    kernels.crop_frames(
        out := np.empty_like(expected), read_grey_video(path), 4, 4, False, *scaling
    )
    assert out.tobytes() == expected.tobytes()


@given(SEEDS, st.integers(1, 120))
def test_rows_are_normalised_as_by_torch(kernels, rng, width):
    rows, is_fenced = fenced((4, width), "f4")
    rows[:], rows[1] = rng.normal(10, 3, rows.shape), 0
    expected = torch.layer_norm(torch.tensor(rows).double(), [width]).numpy()
    kernels.normalize_rows(rows)
    assert_allclose(rows, expected, atol=1e-4)
    assert not rows[1].any() and is_fenced()


@given(SEEDS, st.integers(1, 11), st.integers(0, 70), st.sampled_from("CF"))
def test_the_logarithm_is_numpys_in_either_order(kernels, rng, bands, frames, order):
    values = np.exp(rng.uniform(-40, 40, (bands, frames))).astype("f4", order=order)
    values[0, :2] = [0, np.nan][:frames]
    padded = np.full((bands, frames + 3), 77, "f4")
    kernels.scaled_log(padded[:, :frames], values, 0.3, 1e-5, -4, 4)
    assert_allclose(
        padded[:, :frames], (np.log(0.3 * values.astype("f8") + 1e-5) + 4) / 4, atol=3e-6
    )
    assert (padded[:, frames:] == 77).all()


@pytest.mark.parametrize("count", [0, 15, 2**16])
def test_samples_are_scaled_exactly(kernels, count):
    samples, (out, is_fenced) = np.arange(count).astype("i2"), fenced((count,), "f4")
    kernels.scale_samples(out, samples, 2**-15)
    assert_array_equal(out, samples / 32768)
    assert is_fenced()


@pytest.mark.slow
@given(SEEDS, st.sampled_from([1, 7, 100, 1024, 9000]), st.integers(0, 9), st.booleans())
def test_rows_come_from_a_file_as_from_an_array(kernels, tmp_path_factory, rng, width, lead, cold):
    table, rows = rng.standard_normal((30, width), "f4"), rng.integers(29, size=25)
    table[29, -1] = rng.choice([np.nan, np.inf, -np.inf])
    out, is_fenced = fenced((25, width), "f4")
    with open(tmp_path_factory.getbasetemp() / "table", "w+b", buffering=0) as file:
        file.write(bytes(lead) + table.tobytes())
        mapping = mmap.mmap(file.fileno(), 0) if rng.integers(2) else None
        if cold:
            drop_from_cache(file.name)

        def read(into):
            return kernels.read_rows(into, file.fileno(), lead, rows, rows.argsort(), 10, mapping)

        assert read(out)
        assert_array_equal(out, table[rows] / np.float32(10))
        rows[3] = 29
        assert not read(out) and read(out.view("u1")) and is_fenced()
        assert out.tobytes() == table[rows].tobytes()
        file.truncate(file.tell() - 1)
        with pytest.raises(EOFError):
            read(out)


@given(SEEDS, st.integers(1, 5), st.integers(1, 40), st.integers(1, 50), st.integers(0, 9))
def test_frames_are_those_of_torch(kernels, rng, count, length, hop, spare):
    signal, window = rng.random((count - 1) * hop + length, "f4"), rng.random(length, "f4")
    out, is_fenced = fenced((count, length + spare), "f4")
    kernels.window_frames(out, signal, hop, window)
    assert_array_equal(
        out[:, :length], torch.tensor(signal).unfold(0, length, hop).numpy() * window
    )
    assert (out[:, length:] == 77).all() and is_fenced()


@given(SEEDS, st.integers(1, 40), st.sampled_from([1, 2]), st.sampled_from([0, 0.1, 1]))
def test_bands_are_a_matrix_product(kernels, rng, width, power, density):
    filters = rng.random((5, width)) * (rng.random((5, width)) < density)
    bins = rng.standard_normal((3, 2 * width)).view(complex)
    out, is_fenced = fenced((3, 5), "f4")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bands, "kernels", kernels)
        bands.Bands(filters, power).write(out.T, bins)
    assert_allclose(out, abs(bins) ** power @ filters.T, rtol=1e-5)
    assert is_fenced()


@given(SEEDS, st.integers(0, 150), st.integers(0, 150))
def test_compressed_columns_are_decoded_as_by_kaldiio(kernels, rng, start, count):
    content = io.BytesIO()
    kaldiio.save_mat(content, rng.standard_normal((300, 3), "f4"), compression_method=2)
    expected = kaldiio.matio.read_matrix_or_vector(io.BytesIO(stored := content.getvalue()))
    lowest, spread = np.frombuffer(stored, "f4", 2, 5).tolist()
    knots = lowest + spread / 65535 * np.frombuffer(stored, "u2", 12, 21).reshape(3, 4)
    codes = np.frombuffer(stored[-900:], "u1").reshape(3, 300)
    out, is_fenced = fenced((count, 3), "f4")
    kernels.expand_columns(out, codes, start, knots.astype("f4"))
    assert_allclose(out, expected[start : start + count], atol=2e-6)
    assert is_fenced()


def zeros(dtype, *shape):
    return np.zeros(shape, dtype)


CLIP, SQUARES, TWO = zeros("u1", 2, 8, 9), zeros("f4", 2, 4, 4), np.arange(2)
PLANES = (bytes(128), 16, bytes(32), 8, bytes(32), 8)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        *(
            ("crop_frames", (SQUARES, CLIP, *at, 0, 0, 1))
            for at in [(5, 0), (0, 6), (-1, 0), (0, -1)]
        ),
        ("crop_frames", (SQUARES, CLIP[:1], 0, 0, 0, 0, 1)),
        ("crop_frames", (SQUARES, CLIP[..., :8], 0, 0, 0, 0, 1)),
        ("crop_frames", (zeros("f4", 2, 4, 3), CLIP, 0, 0, 0, 0, 1)),
        ("crop_frames", (zeros("f2", 2, 4, 4), CLIP, 0, 0, 0, 0, 1)),
        ("normalize_rows", (zeros("f4", 4),)),
        ("normalize_rows", (zeros(">f4", 2, 2),)),
        ("normalize_rows", (np.frombuffer(bytes(16), "f4").reshape(2, 2),)),
        ("scaled_log", (zeros("f4", 2, 3), zeros("f4", 2, 2), 1, 1, 0, 1)),
        ("scaled_log", (zeros("f4", 3, 2).T, zeros("f4", 2, 3), 1, 1, 0, 1)),
        ("scale_samples", (zeros("f4", 3), zeros("i2", 2), 1)),
        ("read_rows", (zeros("f4", 3, 2), -1, 0, TWO, TWO, 1)),
        ("read_rows", (zeros("f4", 2, 2), -1, 0, TWO, TWO + 1, 1)),
        ("read_rows", (zeros("f4", 2, 2), -1, 0, TWO - 1, TWO, 1)),
        ("read_rows", (zeros("f4", 2, 2), -1, 0, TWO << 62, TWO, 1)),
        *(("seems_cached", (-1, *span)) for span in [(-1, 1), (0, -1), (1 << 62, 1 << 62)]),
        ("window_frames", (zeros("f4", 2, 4), zeros("f4", 6), 3, zeros("f4", 4))),
        ("window_frames", (zeros("f4", 2, 4), zeros("f4", 6), 0, zeros("f4", 4))),
        ("window_frames", (zeros("f4", 1, 4), zeros("f4", 3), 3, zeros("f4", 4))),
        ("window_frames", (zeros("f4", 1, 3), zeros("f4", 6), 3, zeros("f4", 4))),
        *(
            ("sum_bands", (zeros("f4", 2, frames), zeros("f4", 1, 4), 2, zeros("f4", 2, 8), *runs))
            for frames, *runs in [
                (2, TWO, TWO),
                (1, TWO + 1, TWO),
                (1, TWO - 1, TWO),
                (1, TWO, TWO + 2),
                (1, TWO[:1], TWO),
            ]
        ),
        *(
            ("expand_columns", (zeros("f4", 3, 2), zeros("u1", 2, 5), start, zeros("f4", *knots)))
            for start, *knots in [(3, 2, 4), (-1, 2, 4), (0, 1, 4), (0, 2, 3)]
        ),
        ("grey_from_yuv", (zeros("u1", 10, 16), *PLANES, True)),
        ("grey_from_yuv", (zeros("u1", 7, 16), *PLANES, True)),
        ("grey_from_yuv", (zeros("u1", 8, 14), *PLANES, True)),
        ("grey_from_yuv", (zeros("u1", 8, 16), *PLANES, False)),
    ],
)
def test_c_checks_its_bounds(native, name, arguments):
    with pytest.raises(ValueError):
        getattr(native, name)(*arguments)
