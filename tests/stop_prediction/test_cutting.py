"""What counts as sound, and that no scores can keep sound out of the clips."""

import numpy as np
import pytest
import soundfile
import torch
from scipy import signal

from fairseq_speech_ext.formats.audio.clips import read_audio
from fairseq_speech_ext.stop_prediction.config import StopPredictionTaskConfig
from fairseq_speech_ext.stop_prediction.tools.cutting.plan import CutOptions, plan_clips
from fairseq_speech_ext.stop_prediction.tools.cutting.scan import Scan, scan_recording
from fairseq_speech_ext.stop_prediction.tools.cutting.sound import find_sound, stream_sound

SLOT, RATE = 0.05, 16000
CONFIG = StopPredictionTaskConfig.resolve({"data": "unused"})


def random_scan(rng):
    runs = np.ceil(rng.exponential(rng.choice([2, 15, 120], rng.integers(1, 30)))).astype(int)
    sound = np.repeat((np.arange(len(runs)) + rng.integers(2)) % 2 == 0, runs)
    scores = rng.random((2, len(sound))) ** rng.choice([0, 1, 30, 300])
    return Scan(scores, rng.uniform(-70, -10, len(sound)), sound, SLOT, len(sound) * SLOT)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_with_any_scores_and_options_all_sound_is_in_exactly_one_clip(seed):
    rng = np.random.default_rng(seed)
    for _ in range(50):
        scan, longest = random_scan(rng), rng.uniform(1, 15)
        target = (rng.uniform(0, longest), longest) if rng.integers(2) else None
        options = CutOptions(rng.choice([0, 0.05, 0.3]), rng.uniform(0.1, 3), target)
        clips = plan_clips(scan, rng.choice([0, 1, *rng.random(4)]), options)

        edges = [0, *np.ravel(clips), scan.seconds]
        assert edges == sorted(edges)
        slots = np.flatnonzero(scan.sound) * SLOT
        held = [slots[(start - 1e-9 < slots) & (slots + SLOT < end + 1e-9)] for start, end in clips]
        assert sum(map(len, held)) == len(slots)
        for (start, end), inside in zip(clips, held):
            assert max(inside[0] - start, end - inside[-1] - SLOT) < options.margin + 1e-9
            assert np.diff(inside).max(initial=0) - SLOT < options.max_pause + 1e-9
            assert not target or end - start < longest + 1e-9


def clips_of(spans, starts, ends, threshold=0.5, dip=None, **options):
    """`starts` and `ends` are scores by time."""
    slots = round((spans[-1][1] + 1) / SLOT)
    scan = Scan(
        np.zeros((2, slots)), np.full(slots, -20), np.zeros(slots, bool), SLOT, slots * SLOT
    )
    for start, end in spans:
        scan.sound[round(start / SLOT) : round(end / SLOT)] = True
    for row, scores in enumerate([starts, ends]):
        for time, score in scores.items():
            scan.scores[row, round(time / SLOT) - row] = score
    if dip:
        scan.level[round(dip / SLOT)] = -45
    return [
        tuple(clip) for clip in np.round(plan_clips(scan, threshold, CutOptions(0, **options)), 2)
    ]


def test_what_the_model_takes_for_a_pause_is_a_clip_of_its_own():
    spans = [(1, 4), (5, 9), (10, 13)]
    assert clips_of(spans, {1: 1, 10: 1}, {4: 1, 13: 1}) == spans
    assert clips_of(spans, {5: 1}, {9: 1}) == spans


def test_a_breath_between_sentences_stays_with_the_nearer():
    spans = [(1, 4), (5, 5.3), (5.5, 9)]
    assert clips_of(spans, {1: 1, 5.5: 1}, {4: 1, 9: 1}) == [(1, 4), (5, 9)]


def test_a_boundary_within_sound_parts_it_at_the_quietest_place():
    assert clips_of([(1, 9)], {1: 1, 5.5: 1}, {5: 1, 9: 1}, dip=5.2) == [(1, 5.2), (5.2, 9)]


def test_a_short_sentence_joins_the_neighbour_across_the_weaker_boundary():
    spans, starts = [(1, 6), (6.5, 8), (8.5, 13)], {1: 1, 6.5: 0.8, 8.5: 0.8}
    for first, clips in (0.6, [(1, 8), (8.5, 13)]), (1, [(1, 6), (6.5, 13)]):
        assert clips_of(spans, starts, {6: first, 8: 0.8, 13: 1}, target_seconds=(4, 15)) == clips


def test_a_long_sentence_is_split_at_its_likeliest_boundary():
    spans, aim = [(1, 6), (6.3, 9), (9.3, 14)], {"target_seconds": (3, 10)}
    assert clips_of(spans, {6.3: 0.1}, {}, **aim) == [(1, 6), (6.3, 14)]
    assert clips_of(spans, {}, {9: 0.1}, **aim) == [(1, 9), (9.3, 14)]
    assert clips_of([(1, 14)], {}, {}, dip=7.35, **aim) == [(1, 7.35), (7.35, 14)]


def test_a_target_parts_no_word_and_bridges_no_long_pause_to_spare_a_short_clip():
    spans = [(1, 10), (10.5, 12), (15, 16)]
    assert clips_of(spans, {}, {}, target_seconds=(4, 10)) == spans


@pytest.mark.parametrize("seed", range(3))
def test_sound_does_not_depend_on_how_the_levels_arrive(seed):
    rng = np.random.default_rng(seed)
    held = np.repeat(rng.uniform(-70, -30, 400), rng.integers(1, 90, 400))
    levels = held + rng.normal(0, 2, (3, len(held)))
    blocks = np.split(levels, np.sort(rng.integers(0, len(held), 60)), axis=1)
    sound = find_sound(levels, SLOT)
    assert 0.1 < sound.mean() < 0.9
    assert np.array_equal(np.hstack(list(stream_sound(blocks, SLOT))), sound)


class Guesses(torch.nn.Linear):
    """Sees boundaries at random."""

    def forward(self, mels, lengths):
        generator = torch.Generator().manual_seed(0)
        return tuple(torch.randn(2, 1, -(-mels.shape[2] // 4), generator=generator) * 2 - 3)


@pytest.fixture
def sentences(corpus):
    paths = sorted(corpus.glob("audio/*.wav"))
    return [(one := read_audio(path, RATE)) * 0.05 / one.std() for path in (paths[0], paths[-1])]


def room_noise(samples, level, pole=0.9):
    noise = signal.lfilter([1], [1, -pole], np.random.default_rng(0).normal(size=samples))
    return noise * level / noise.std()


def scan_of(samples, tmp_path):
    soundfile.write(tmp_path / "a.wav", samples, RATE)
    return scan_recording(Guesses(1, 1), CONFIG, tmp_path / "a.wav")


@pytest.mark.parametrize(
    ("gains", "everywhere", "between", "pole"),
    [
        ((1, 1), 0.001, 0, 0.99),
        ((1, 1), 0.015, 0, 0),
        ((1, 1), 0, 0.01, 0.9),
        ((1, 0.03), 0.0001, 0, 0.9),
        ((0.01, 0.01), 0, 0, 0),
    ],
    ids=["rumble", "loud hiss", "a fan between", "a quiet second voice", "a quiet recording"],
)
def test_speech_is_kept_and_a_long_pause_is_not(
    sentences, tmp_path, gains, everywhere, between, pole
):
    first, second = (gain * sentence for gain, sentence in zip(gains, sentences))
    samples = np.r_[first, room_noise(20 * RATE, between, pole), second]
    scan = scan_of(samples + room_noise(len(samples), everywhere, pole), tmp_path)
    speech = (
        np.flatnonzero(abs(np.r_[sentences[0], np.zeros(20 * RATE), sentences[1]]) > 0.02) / RATE
    )
    pause = len(first) / RATE + np.array([1.2, 18.8])  # noise widens the margins
    for threshold in 0, 0.2, 0.9, 1:
        clips = plan_clips(scan, threshold, CutOptions())
        assert (np.searchsorted(np.ravel(clips), speech, "right") % 2).all()
        assert all(end < pause[0] or start > pause[1] for start, end in clips)
    assert len(clips) == 2


def test_a_faint_creak_in_a_long_pause_is_set_aside_and_a_soft_word_is_not(sentences, tmp_path):
    word = sentences[1][abs(sentences[1]).argmax() - 2400 :][:4800]
    samples = np.r_[sentences[0], np.zeros(12 * RATE)]
    samples[-8 * RATE :][:4800] = room_noise(4800, 0.001, pole=0)
    samples[-4 * RATE :][:4800] = word * 0.1
    scan = scan_of(samples + room_noise(len(samples), 0.0005), tmp_path)
    (stray,) = scan.strays
    assert stray.start * scan.slot_seconds == pytest.approx(scan.seconds - 8, abs=0.6)
    _, last = plan_clips(scan, 1, CutOptions())
    assert last[0] < scan.seconds - 4 < scan.seconds - 3.7 < last[1]
