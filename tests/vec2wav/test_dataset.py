import multiprocessing
import os
import pickle
import random
import tracemalloc

import kaldiio
import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st

from fairseq_speech_ext import (
    AudioMelSCPDataset,
    DataError,
    MelSCPDataset,
    build_dataloader,
    load_dataset,
)
from fairseq_speech_ext.vec2wav.data.cuts import MIN_FRAMES, draw_cut
from tests.support import assert_same
from tests.vec2wav.folders import (
    HOP,
    LEAD,
    PROMPT_WIDTH,
    WINDOW,
    numbered,
    sample_values,
    tokens,
    write_audio,
    write_features,
    write_split,
)

LENGTHS = [60, 50, 50, 41, 30, 30]


def load(data, split="train", **config):
    return load_dataset("vec2wav", data, split, **config)


def names(dataset):
    return [dataset.utt_id(index) for index in range(len(dataset))]


def batch_lengths(dataset, **limits):
    batches = build_dataloader(dataset, **limits).batch_sampler
    return sorted((dataset.sizes[batch].tolist() for batch in batches), reverse=True)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kaldi") / "my data: one"
    write_split(folder, LENGTHS)
    write_split(folder, LENGTHS, "valid")
    return folder


def test_an_item_is_one_whole_utterance_with_named_fields(data):
    dataset = load(data)
    item = dataset[3]
    assert isinstance(dataset, AudioMelSCPDataset)
    assert (item["id"], item["utt_id"], item["sampling_rate"]) == (3, "u3", 24000)
    assert_same(item["audio"], torch.tensor(sample_values(LEAD, LEAD + 41 * HOP)))
    assert_same(item["vqidx"], torch.tensor(tokens(41)).long())
    assert_same(item["mel"], torch.tensor(numbered(41, 80)))
    assert_same(item["prompt"], torch.tensor(numbered(20, PROMPT_WIDTH)))


def test_a_batch_holds_aligned_targets_and_prompts_from_elsewhere(data):
    for epoch in range(1, 6):
        (batch,) = build_dataloader(load(data), batch_size=6, epoch=epoch)
        inputs = batch["net_input"]
        for row, (frames, size) in enumerate(zip(inputs["lengths"], inputs["prompt_lengths"])):
            first, start = int(batch["mel"][row, 0, 0]), int(inputs["prompt"][row, 0, 0])
            assert inputs["vqidx"][row, :frames, 1].tolist() == list(range(first, first + frames))
            expected = sample_values(LEAD + first * HOP, LEAD + (first + int(frames)) * HOP)
            np.testing.assert_array_equal(batch["audio"][row, : frames * HOP], expected)
            assert first == 2 * (start + size) or (first, frames) == (0, 2 * start)
            padding = [batch["audio"][row, frames * HOP :], inputs["prompt"][row, size:]]
            padding += [batch["mel"][row, frames:], inputs["vqidx"][row, frames:]]
            assert not any(each.any() for each in padding)


def test_reading_only_the_cut_gives_the_batch_of_whole_items(data):
    dataset = load(data)
    for batch in build_dataloader(dataset, batch_size=4):
        assert_same(batch, dataset.collater([dataset[index] for index in batch["id"].tolist()]))


def test_a_subclass_still_gets_to_change_its_items(data):
    class Muted(AudioMelSCPDataset):
        def load_item(self, index):
            item = super().load_item(index)
            return {**item, "audio": item["audio"] * 0}

    (batch,) = build_dataloader(Muted(load(data).config, "train", training=True), batch_size=6)
    assert not batch["audio"].any()


def test_the_cut_of_600_frames_covers_the_published_ranges():
    rng = np.random.default_rng(0)
    cuts = [draw_cut(rng, 600, 2, 100) for _ in range(20000)]
    heads = [cut for cut in cuts if cut.target.start]
    assert 0.48 < len(heads) / len(cuts) < 0.52
    assert {len(cut.prompt) for cut in cuts} == set(range(100, 151))
    assert {cut.prompt.start for cut in heads} == set(range(51))
    assert {cut.prompt.stop for cut in cuts if not cut.target.start} == set(range(250, 301))
    assert {len(cut.target) for cut in cuts} == set(range(200, 401, 2))


@given(st.integers(MIN_FRAMES, 260), st.sampled_from([1, 2]))
def test_every_draw_leaves_a_prompt_and_a_target_that_do_not_overlap(frames, fold):
    rng = np.random.default_rng(frames)
    for target, prompt in (draw_cut(rng, frames, fold, 100) for _ in range(100)):
        assert len(target) >= max(5, frames // 4 - 1) and target.stop <= frames
        assert 0 <= prompt.start < prompt.stop <= frames // fold
        assert target.stop <= fold * prompt.start or fold * prompt.stop <= target.start


def test_cuts_follow_the_epoch_in_training_only_and_leave_global_state_alone(data):
    def lengths(split, epoch):
        dataset = load(data, split).at_epoch(epoch)
        return dataset.collater([dataset[i] for i in range(6)])["net_input"]["lengths"].tolist()

    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state()

    before = states()
    assert lengths("train", 1) == lengths("train", 1) != lengths("train", 2)
    assert lengths("valid", 1) == lengths("valid", 2)
    assert_same(before, states())


@pytest.mark.parametrize(
    ("limits", "kept"),
    [
        ({"min_num_frames": 50}, [60, 50, 50]),
        ({"max_num_frames": 41}, [41, 30, 30]),
        ({"min_num_frames": 0, "max_num_frames": 30}, [30, 30]),
    ],
)
def test_length_limits_are_independent_and_inclusive(data, limits, kept):
    assert load(data, **limits).sizes.tolist() == kept


def test_limits_that_leave_nothing_give_the_counts(tmp_path):
    write_split(tmp_path, [98] * 10)
    with pytest.raises(DataError, match=r"kept 0 of 10 .* 10 below min_num_frames=600.*98 to 98"):
        load(tmp_path, min_num_frames=600)


@pytest.mark.parametrize(
    ("budget", "limits", "expected"),
    [
        (None, {"batch_size": 6}, [LENGTHS]),
        (None, {"batch_size": 1}, [[each] for each in LENGTHS]),
        (60, {"batch_size": 9}, [[60], [50], [50], [41], [30, 30]]),
        (160, {"batch_size": 9}, [[60, 50, 50], [41, 30, 30]]),  # the sum, not count x longest
        (160, {}, [[60, 50, 50], [41, 30, 30]]),
        (160, {"batch_size": 2}, [[60, 50], [50, 41], [30, 30]]),
        (160, {"max_tokens": 119}, [[60], [50, 50], [41, 30], [30]]),
    ],
)
def test_batches_keep_every_limit_and_every_utterance(data, budget, limits, expected):
    assert batch_lengths(load(data, batch_frames=budget), **limits) == expected


@given(st.lists(st.integers(1, 50), min_size=1), st.integers(50, 200), st.integers(1, 4))
def test_no_budget_loses_an_utterance(data, sizes, budget, multiple):
    dataset = load(data, batch_frames=budget)
    dataset.sizes = np.array(sizes)
    batches = dataset.batch_by_size(dataset.ordered_indices(), None, 8, multiple)
    assert sorted(np.concatenate(batches)) == list(range(len(sizes)))
    assert all(dataset.sizes[each].sum() <= budget and len(each) <= 8 for each in batches)


def test_an_utterance_above_the_budget_is_skipped_by_name_but_still_validated(data, caplog):
    assert "u0" not in names(load(data, batch_frames=55))
    assert "1 above batch_frames=55 (such as 'u0')" in caplog.text
    assert [60] in batch_lengths(load(data, "valid", batch_frames=55), batch_size=9)


def test_without_shuffling_ties_keep_the_files_order(data):
    assert load(data, shuffle=False).ordered_indices().tolist() == list(range(6))


def test_lengths_that_the_table_lacks_are_measured_and_stale_ones_reported(tmp_path, caplog):
    folder = write_split(tmp_path, [40, 50, 60])
    (folder / "utt2num_frames").write_text("u2 99 \nother 7 \nu0 40 \n")
    dataset = load(tmp_path)
    assert dataset.sizes.tolist() == [40, 50, 99] and "such as 'u1'" in caplog.text
    with pytest.raises(DataError, match="'u2': has 60 frames, but utt2num_frames says 99"):
        dataset[2]


def test_lengths_come_from_the_headers_of_npy_and_hdf5_mels(tmp_path):
    folder = write_split(tmp_path, [40, 50])
    expected = load(tmp_path)[1]
    np.save(folder / "a.npy", numbered(40, 80))
    with pytest.importorskip("h5py").File(folder / "b.h5", "w") as file:
        file["feats"] = numbered(50, 80).astype(np.float16)
    (folder / "mel.scp").write_text(f"u0 {folder}/a.npy\n\nu1 {folder}/b.h5\n")
    assert load(tmp_path).sizes.tolist() == [40, 50]
    assert_same(load(tmp_path)[1], expected)


@pytest.mark.parametrize("name", ["wav.scp", "vqidx.scp", "prompt.scp"])
def test_a_missing_key_is_reported_at_load(tmp_path, name):
    path = write_split(tmp_path, [40, 40]) / name
    path.write_text(path.read_text().splitlines()[0])
    with pytest.raises(DataError, match=f"{name}: lacks 1 of the keys in .*mel.scp: 'u1'"):
        load(tmp_path)


def test_features_are_trimmed_within_the_tolerance_and_refused_beyond_it(tmp_path):
    folder = write_split(tmp_path, [41])
    write_features(folder, "vqidx", {"u0": tokens(39)})
    with pytest.raises(DataError, match="'u0': has 41 mel frames, 39 token frames and 2 x 21"):
        load(tmp_path)[0]
    item = load(tmp_path, length_tolerance=3)[0]
    assert [len(item[key]) for key in ("mel", "prompt", "audio")] == [39, 19, 39 * HOP]


def test_prompts_may_run_at_the_mels_rate(tmp_path):
    write_features(write_split(tmp_path, [41]), "prompt", {"u0": numbered(41, 3)})
    assert load(tmp_path, prompt_fold_by_2=False)[0]["prompt"].shape == (41, 3)


def test_audio_that_is_cut_to_the_frames_is_not_shifted(tmp_path):
    write_audio(write_split(tmp_path, [40]), "u0", 40 * HOP)
    np.testing.assert_array_equal(load(tmp_path)[0]["audio"], sample_values(0, 40 * HOP))


@pytest.mark.parametrize("surplus", [-239, -1, 100])
def test_centred_mels_work_once_they_are_declared(tmp_path, surplus):
    count = 40 * HOP + surplus
    write_audio(write_split(tmp_path, [40]), "u0", count)
    with pytest.raises(DataError, match=f"'u0': has {count} samples.*mel_framing"):
        load(tmp_path)[0]
    expected = np.pad(sample_values(0, count), (0, HOP))[: 40 * HOP]
    np.testing.assert_array_equal(load(tmp_path, mel_framing="centred")[0]["audio"], expected)


@pytest.mark.parametrize(("made", "configured"), [(200, 240), (240, 200), (480, 240)])
def test_audio_at_another_hop_is_refused_with_both_lengths(tmp_path, made, configured):
    count = 99 * made + WINDOW
    write_audio(write_split(tmp_path, [100]), "u0", count)
    with pytest.raises(DataError, match=f"'u0': has {count} samples.*cover {100 * configured}"):
        load(tmp_path, hop_size=configured)[0]


def test_stereo_at_16_khz_is_mixed_and_resampled(tmp_path):
    def sine(times):
        return 0.5 * np.sin(2 * np.pi * 200 * times)

    stereo = sine(np.arange(6750) / 16000)[:, None] * [1.5, 0.5]
    soundfile.write(write_split(tmp_path, [40]) / "u0.wav", stereo, 16000)
    expected = sine((LEAD + np.arange(40 * HOP)) / 24000)
    np.testing.assert_allclose(load(tmp_path)[0]["audio"], expected, atol=2e-3)


def test_segments_pipes_and_paths_of_ones_own(tmp_path):
    folder = write_split(tmp_path, [40])
    write_audio(folder, "long", 48000)
    (tmp_path / "train.wavs").write_text(f"rec cat '{folder}/long.wav' |\n")
    (folder / "segments").write_text("u0 rec 1 1.42\n")
    with pytest.raises(DataError, match="allow_pipes"):
        load(tmp_path, wav_scp=tmp_path / "{split}.wavs")
    dataset = load(tmp_path, wav_scp=tmp_path / "{split}.wavs", allow_pipes=True)
    assert dataset.source_files(0)["audio 1"] == f"{folder}/long.wav"
    audio = dataset[0]["audio"]
    np.testing.assert_array_equal(audio, sample_values(24000 + LEAD, 24000 + LEAD + 40 * HOP))


def test_compressed_tokens_are_rounded(tmp_path):
    folder, exact = write_split(tmp_path, [320]), tokens(320)
    ark, scp = str(folder / "cm2.ark"), str(folder / "vqidx.scp")
    kaldiio.save_ark(ark, {"u0": exact}, scp, compression_method=3)
    np.testing.assert_array_equal(load(tmp_path)[0]["vqidx"], exact)


@pytest.mark.parametrize(
    ("kind", "matrix", "message"),
    [
        *(("vqidx", np.full((40, 2), v), f"holds {v:g}, .* 0 to 319") for v in (1.4, -1.0, 320.0)),
        ("vqidx", np.full((40, 2), np.nan), "holds nan"),
        ("mel", np.zeros((80, 40)), r"has the shape \[80, 40\], expected \[frames, 80\]"),
        ("prompt", np.full((20, 6), np.inf), "holds NaN or infinite"),
    ],
)
def test_bad_features_are_cited(tmp_path, kind, matrix, message):
    write_features(write_split(tmp_path, [40]), kind, {"u0": matrix})
    with pytest.raises(DataError, match=f"{kind}.scp:1: item 'u0': {message}"):
        load(tmp_path)[0]


def test_a_loader_refuses_or_skips_a_bad_prompt(tmp_path):
    prompts = {"u0": np.full((20, 6), np.inf, np.float32), "u1": np.ones((20, 6), np.float32)}
    write_features(write_split(tmp_path, [40, 40]), "prompt", prompts)
    with pytest.raises(DataError, match=r"prompt\.scp:1: item 'u0': holds NaN or infinite"):
        list(build_dataloader(load(tmp_path), batch_size=2))
    (batch,) = build_dataloader(load(tmp_path, on_error="skip"), batch_size=2)
    assert batch["utt_id"] == ["u1"]


def test_a_prompt_that_is_cut_short_before_collation_is_cited(tmp_path):
    folder = write_split(tmp_path, [40])
    write_features(folder, "prompt", {"u0": np.ones((20, 6), np.float32)})
    dataset = load(tmp_path)
    items = dataset.__getitems__([0])
    os.truncate(folder / "prompt.ark", 30)
    with pytest.raises(DataError, match=r"prompt\.scp:1: item 'u0': .* is cut short"):
        dataset.collater(items)


@pytest.mark.parametrize(
    ("codebook", "message"),
    [
        (None, "no such codebook.*prepare vec2wav"),
        (np.zeros((320, 1, 256)), r"shape \[40, 2\].*codebook is \[320, 1, 256\]"),
        (np.zeros((320, 256)), r"expected floats of shape \[groups, entries, width\]"),
        (np.array([{}]), "could run code"),
    ],
)
def test_a_bad_codebook_is_refused_at_load(tmp_path, codebook, message):
    write_split(tmp_path, [40])
    (tmp_path / "codebook.npy").unlink()
    if codebook is not None:
        np.save(tmp_path / "codebook.npy", codebook)
    with pytest.raises(DataError, match=message):
        load(tmp_path)


def test_decoding_follows_the_token_list_and_takes_any_prompt(tmp_path):
    folder = write_split(tmp_path, [40], "test")
    (folder / "mel.scp").unlink()
    write_features(folder, "vqidx", {"z": tokens(3), "a": tokens(9), "m": tokens(5)})
    write_features(folder, "prompt", {key: numbered(70, 6) for key in "amzx"})
    dataset = load(tmp_path, "test", min_num_frames=600)
    assert isinstance(dataset, MelSCPDataset) and names(dataset) == ["z", "a", "m"]
    (batch,) = build_dataloader(dataset, batch_size=3)
    assert batch["net_input"]["lengths"].tolist() == [9, 5, 3]
    assert batch["net_input"]["prompt_lengths"].tolist() == [70] * 3
    write_features(folder, "prompt", {"a": numbered(70, 6)})
    with pytest.raises(DataError, match=r"lacks 2 of the keys .*'m', 'z'"):
        load(tmp_path, "test")


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    folder = tmp_path_factory.mktemp("many")
    write_split(folder, [30 + index % 7 for index in range(200)])
    return load(folder)


@pytest.mark.slow
@pytest.mark.parametrize(("method", "epochs"), [("fork", 3), ("spawn", 1)])
def test_workers_give_the_same_batches_and_leave_no_process(many, method, epochs):
    for epoch in range(1, epochs + 1):
        loader = build_dataloader(many, batch_size=25, num_workers=2, epoch=epoch)
        loader.multiprocessing_context = method
        assert_same(list(loader), list(build_dataloader(many, batch_size=25, epoch=epoch)))
    assert not multiprocessing.active_children()


@pytest.mark.slow
def test_epochs_leave_no_memory_or_open_file_behind(many):
    def footprint(epoch):
        assert sum(len(b["id"]) for b in build_dataloader(many, batch_size=25, epoch=epoch)) == 200
        return tracemalloc.get_traced_memory()[0], len(os.listdir("/dev/fd"))

    size, files = len(pickle.dumps(many)), len(os.listdir("/dev/fd"))
    tracemalloc.start()
    *_, (memory, open_files) = map(footprint, [1, 2, 3])
    tracemalloc.stop()
    assert memory < 500_000 and open_files <= files  # the items of one epoch take 8 MB
    assert len(pickle.dumps(many)) == size
