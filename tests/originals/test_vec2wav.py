import kaldiio
import numpy as np
import pytest
import soundfile

from fairseq_speech_ext import DataError
from fairseq_speech_ext.cli.main import main
from fairseq_speech_ext.originals.vec2wav import AudioMelSCPDataset, MelSCPDataset

FRAMES = {"a": 10, "b": 31, "c": 20, "d": 20}


@pytest.fixture
def lists(tmp_path):
    """With no codebook, and with a rate and widths that are not the task's."""
    rng = np.random.default_rng(0)
    makers = {
        "vqidx": lambda frames: rng.integers(0, 5000, (frames + 1, 3)).astype(np.float64),
        "mel": lambda frames: rng.random((frames, 7), np.float32),
        "prompt": lambda frames: rng.random((frames // 2 + 1, 5), np.float32),
    }
    for kind, make in makers.items():
        arrays = {name: make(frames) for name, frames in FRAMES.items()}
        kaldiio.save_ark(f"{tmp_path}/{kind}.ark", arrays, scp=f"{tmp_path}/{kind}.scp")
    for name in FRAMES:
        soundfile.write(tmp_path / f"{name}.wav", rng.integers(-999, 999, 4000, np.int16), 8000)
    (tmp_path / "wav.scp").write_text("".join(f"{n} {tmp_path}/{n}.wav\n" for n in FRAMES))
    return [tmp_path / f"{kind}.scp" for kind in ("wav", *makers)]


def test_utterances_are_what_kaldiio_reads_cut_to_one_length(lists):
    dataset = AudioMelSCPDataset(*lists, return_utt_id=True, return_sampling_rate=True)
    assert dataset.utt_ids == list(FRAMES) and len(dataset) == 4
    for ((name, (audio, rate), vqidx, mel, prompt),), frames in zip(dataset, FRAMES.values()):
        sound, *stored = (kaldiio.load_scp(str(path))[name] for path in lists)
        expected = sound[1] / 32768, stored[0][:frames], stored[1], stored[2][: frames // 2]
        assert all(map(np.array_equal, (audio, vqidx, mel, prompt), expected)) and rate == 8000
        assert (audio.dtype, vqidx.dtype) == (np.float32, np.int64) and mel.flags.writeable


@pytest.mark.parametrize(
    ("options", "batches"),
    [
        ({"batch_size": 3}, ["bcd", "a"]),
        ({"batch_frames": 50, "batch_size": 1}, ["b", "cda"]),
        ({"batch_frames": 30}, ["c", "da"]),
        ({"min_num_frames": 20, "max_num_frames": 20}, ["c", "d"]),
    ],
)
def test_batches(lists, options, batches):
    dataset = AudioMelSCPDataset(*lists, **options)
    assert dataset.batches == list(map(list, batches))
    assert [len(mel) for _, _, mel, _ in dataset[0]] == [FRAMES[name] for name in batches[0]]


def test_segments_and_lengths_count_only_when_named(lists, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "segments").write_text("".join(f"{name} a 0.1 0.2\n" for name in FRAMES))
    (tmp_path / "utt2num_frames").write_text("d 20\nc 20\nb 31\na 10\n")
    named = AudioMelSCPDataset(*lists, "utt2num_frames", "segments", batch_size=4)
    assert named.batches == [list("bdca")] and len(named[0][0][0]) == 800
    assert len(AudioMelSCPDataset(*lists)[0][0][0]) == 4000


def test_bad_lengths_and_commands_are_refused(lists):
    with pytest.raises(DataError, match=r"item 'a'.*length_tolerance=0"):
        AudioMelSCPDataset(*lists, length_tolerance=0)[0]
    lists[0].write_text("".join(f"{n} cat {lists[0].parent}/{n}.wav |\n" for n in FRAMES))
    with pytest.raises(DataError, match="allow_pipes"):
        AudioMelSCPDataset(*lists)
    assert len(AudioMelSCPDataset(*lists, allow_pipes=True)[0][0][0]) == 4000


def test_decoding_takes_the_keys_of_both_files(lists):
    _, tokens, _, prompts = lists
    prompts.write_text("".join(prompts.read_text().splitlines(keepends=True)[:0:-2]))
    items = list(MelSCPDataset(tokens, prompts, return_utt_id=True))
    shapes = [(name, vqidx.shape, prompt.shape) for name, vqidx, prompt in items]
    assert shapes == [("b", (32, 3), (16, 5)), ("d", (21, 3), (11, 5))]


def test_a_folder_prepared_from_16_khz_audio_fits_the_originals_collator(tmp_path):
    (tmp_path / "corpus").mkdir()
    for number, count in enumerate((16000, 17777, 20011)):
        noise = np.random.default_rng(number).uniform(-0.3, 0.3, count)
        soundfile.write(tmp_path / f"corpus/{number}.wav", noise, 16000)
    flags = "--out", tmp_path / "data", "--encoder", "mel", "--clusters", 2, "--split", "train"
    assert (
        main(["prepare", "vec2wav", *map(str, (tmp_path / "corpus", *flags, "--workers=1"))]) == 0
    )
    lists = [tmp_path / f"data/train/{kind}.scp" for kind in ("wav", "vqidx", "mel", "prompt")]
    utterances = AudioMelSCPDataset(*lists, batch_size=3, sampling_rate=24000)[0]
    assert len(utterances) == 3
    for audio, _, mel, _ in utterances:  # it drops 228 samples, and then needs 240 for each frame
        assert 0 <= len(audio) - 228 - 240 * len(mel) < 1000
