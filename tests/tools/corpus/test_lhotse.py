"""lhotse writes these manifests, and its own `load_audio` says what each cut sounds like."""

import gzip

import numpy as np
import pytest
import soundfile

from fairseq_speech_ext import DataError
from fairseq_speech_ext.api import Corpus
from tests.av_hubert.crops.faces import save_video
from tests.tools.corpus.trees import librispeech, read, voice, warnings, write

lhotse = pytest.importorskip("lhotse")


@pytest.fixture
def manifests(tmp_path):
    """Two channels of noise. The first has two supervisions that overlap."""
    noise = np.random.default_rng(0).integers(-9000, 9000, (48000, 2), np.int16)
    soundfile.write(tmp_path / "talk.wav", noise, 16000)
    (tmp_path / "lists").mkdir()
    rows = [("a", 0.25, 1.0, 0), ("b", 1.125, 1.5, 0), ("c", 0.5, 0.5, 1)]
    supervisions = lhotse.SupervisionSet.from_segments(
        lhotse.SupervisionSegment(name, "talk", *span, text=f"Grüß {name}", speaker=name.upper())
        for name, *span in rows
    )
    recording = lhotse.Recording.from_file(tmp_path / "talk.wav")
    return lhotse.RecordingSet.from_recordings([recording]), supervisions


def cuts_of(manifests):
    return lhotse.CutSet.from_manifests(*manifests)


def assert_supervisions(source, manifests):
    recordings, supervisions = manifests
    found = Corpus(source).recordings
    assert [(e.name, e.speaker, e.text) for e in found] == [
        (s.id, s.speaker, s.text) for s in supervisions
    ]
    for ours, theirs in zip(found, supervisions):
        expected = recordings["talk"].load_audio(theirs.channel, theirs.start, theirs.duration)
        assert np.array_equal(ours.read(16000), expected[0])


@pytest.mark.parametrize("suffix", ["jsonl.gz", "jsonl", "json", "json.gz"])
def test_recordings_with_supervisions(tmp_path, manifests, suffix):
    paths = [tmp_path / f"lists/my_{kind}_all.{suffix}" for kind in ("recordings", "supervisions")]
    for manifest, path in zip(manifests, paths):
        manifest.to_file(path)
    for source in (*paths, tmp_path / "lists", tmp_path):
        assert_supervisions(source, manifests)


@pytest.mark.parametrize(
    "change",
    [
        lambda cuts: cuts,
        lambda cuts: cuts.trim_to_supervisions(keep_overlapping=False),
        lambda cuts: cuts.trim_to_supervisions(keep_all_channels=True, min_duration=1.75),
        lambda cuts: cuts.resample(8000),
        lambda cuts: cuts + cuts.perturb_speed(1.1) + cuts.perturb_volume(2),
    ],
)
def test_cuts_give_each_supervision_once(tmp_path, manifests, change):
    change(cuts_of(manifests)).to_file(tmp_path / "lists/anything.jsonl.gz")
    assert_supervisions(tmp_path / "lists", manifests)


def test_windows_without_supervisions(tmp_path, manifests):
    cuts = lhotse.CutSet.from_cuts(cuts_of(manifests)[0].drop_supervisions().to_mono())
    (cuts := cuts.cut_into_windows(2).to_eager()).to_file(tmp_path / "lists/cuts.jsonl")
    found = Corpus(tmp_path / "lists").recordings
    assert [each.name for each in found] == sorted(cuts.ids) and len(found) == 4
    assert all(np.array_equal(each.read(16000), cuts[each.name].load_audio()[0]) for each in found)


def test_cuts_that_only_lhotse_can_render_are_counted(tmp_path, manifests, caplog):
    cuts = cuts_of(manifests).trim_to_supervisions(keep_overlapping=False).to_eager()
    others = [cuts["a"].pad(2), cuts["a"].perturb_speed(0.9)]
    lhotse.CutSet.from_cuts([cuts["c"], *others]).to_file(tmp_path / "lists/cuts.jsonl")
    with Corpus(tmp_path / "lists") as corpus:
        assert [each.name for each in corpus.recordings] == ["c"]
    assert [text.split(", such")[0] for text in warnings(caplog)] == [
        "passed over 1 cuts that are mixed, padded or only features",
        "passed over 1 cuts that lhotse would perturb",
    ]


@pytest.mark.slow
def test_lhotses_own_recipe_and_our_layout_agree_on_librispeech(tmp_path):
    from lhotse.recipes import prepare_librispeech

    root = librispeech(tmp_path / "LibriSpeech", 2, voice)
    prepare_librispeech(root, dataset_parts="auto", output_dir=tmp_path / "lists")
    ours = {name.rpartition("/")[2]: facts for name, facts in read(root).items()}
    assert read(tmp_path / "lists") == ours and len(ours) == 8
    assert all(each.is_file for each in Corpus(tmp_path / "lists").recordings)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:-20], r"jsonl:3: is not JSON"),
        (
            lambda text: text.replace('"duration": 1.5', '"length": 1.5'),
            r"jsonl:2: lacks 'duration'",
        ),
        (lambda text: text.replace('"type": "file"', '"type": "command"'), r"set --allow-pipes"),
    ],
)
def test_a_damaged_manifest_is_cited(tmp_path, manifests, damage, message):
    cuts = cuts_of(manifests).trim_to_supervisions(keep_overlapping=False).to_eager()
    lhotse.CutSet.from_cuts(cuts[name] for name in "abc").to_file(
        path := tmp_path / "lists/cuts.jsonl"
    )
    path.write_text(damage(path.read_text("utf-8")), "utf-8")
    with pytest.raises(DataError, match=message):
        Corpus(path.parent)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"x" * (17 << 20), "longer than the limit of 16 MiB"),
        (b"[" * 100_000 + b"]" * 100_000, "nested too deeply"),
        ((b" " * 999 + b"\n") * 100_000, "unpacks to over 300 times its size"),
    ],
    ids=["long", "nested", "packed"],
)
def test_a_manifest_that_would_run_away_is_refused(tmp_path, content, message):
    (tmp_path / "cuts.jsonl.gz").write_bytes(gzip.compress(content, 6))
    with pytest.raises(DataError, match=rf"cuts\.jsonl\.gz:\d+: .*{message}"):
        Corpus(tmp_path)


@pytest.mark.slow
def test_lhotses_voxceleb_folder_with_its_trials(tmp_path, monkeypatch):
    from lhotse.recipes import voxceleb

    clips = {"id1/a/00001": "train", "id2/b/00002": "test", "id3/c/00003": "test"}
    for clip in clips:
        voice(tmp_path / f"vox1/wav/{clip}.wav")
    meta = "header\nid1\tA\tf\tUK\tdev\nid2\tB\tm\tUK\ttest\nid3\tC\tm\tUK\ttest\n"
    trials = "1 id2/b/00002.wav id2/b/00002.wav\n0 id2/b/00002.wav id3/c/00003.wav\n"
    monkeypatch.chdir(write(tmp_path, {"vox1/vox1_meta.csv": meta, "voxceleb_trials.txt": trials}))
    monkeypatch.setattr(voxceleb, "resumable_download", lambda *args, **kwargs: None)
    (lists := tmp_path / "lists").mkdir()
    voxceleb.prepare_voxceleb(tmp_path / "vox1", output_dir=lists)
    assert read(lists) == {c.replace("/", "-"): (split, c[:3], None) for c, split in clips.items()}
    (one,) = Corpus(lists / "voxceleb_neg-trials_utt2.jsonl.gz").recordings
    assert one.speaker == "id3"


def test_two_corpora_in_one_folder_count_once_each(tmp_path, manifests):
    cuts_of(manifests).to_file(tmp_path / "lists/cuts.jsonl")
    voice(tmp_path / "other.wav")
    other = lhotse.Recording.from_file(tmp_path / "other.wav")
    for recordings, supervisions, names in [
        (*manifests, "abc"),
        ([other], [lhotse.SupervisionSegment("d", "other", 0, 0.5)], "abcd"),
    ]:
        lhotse.RecordingSet.from_recordings(recordings).to_file(tmp_path / "lists/recordings.jsonl")
        lhotse.SupervisionSet(supervisions).to_file(tmp_path / "lists/supervisions.jsonl")
        assert [each.name for each in Corpus(tmp_path / "lists").recordings] == list(names)


def test_channels_in_files_of_their_own_are_all_used(tmp_path):
    sides = [voice(tmp_path / f"{side}.wav") for side in "ab"]
    sources = [lhotse.AudioSource("file", [n], f"{tmp_path}/{s}.wav") for n, s in enumerate("ab")]
    call = lhotse.Recording("call", sources, 16000, 8000, 0.5)
    lhotse.RecordingSet.from_recordings([call]).to_file(tmp_path / "recordings.jsonl")
    found = Corpus(tmp_path).recordings
    assert [each.name for each in found] == ["call-0", "call-1"]
    assert np.array_equal([each.read(16000) * 32768 for each in found], sides)


def test_a_recording_whose_source_is_a_video_is_a_clip(tmp_path):
    save_video(video := tmp_path / "a.mp4", np.zeros((13, 96, 96, 3), np.uint8))
    recording = lhotse.Recording(
        "a", [lhotse.AudioSource("file", [0], str(video))], 16000, 8000, 0.5
    )
    lhotse.RecordingSet.from_recordings([recording]).to_file(tmp_path / "recordings.jsonl")
    assert [each.video for each in Corpus(tmp_path, find="clips").recordings] == [video]
