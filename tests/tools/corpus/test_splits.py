"""Which split a recording gets, as a job that lists its recordings sees it."""

import dataclasses
import json
import os
import random
import shutil
from contextlib import contextmanager
from typing import ClassVar

import kaldiio
import pytest

from fairseq_speech_ext.api import (
    ConfigError,
    Corpus,
    DataError,
    HoldOutOptions,
    Job,
    OutputKind,
    Plan,
    find_recordings,
)
from fairseq_speech_ext.formats import digests
from tests.tools.corpus.trees import touch, voice, write


@dataclasses.dataclass
class Copy(HoldOutOptions, Job):
    """Copies each recording to `SPLIT/NAME.wav`, and lists the splits."""

    name: ClassVar[str] = "copy"

    @contextmanager
    def plan(self):
        with self.open_corpus() as corpus:
            splits = self.split_corpus(corpus)
            units = [corpus.unit(each, split) for split in splits for each in splits[split]]
            yield corpus.extend(Plan(units, join_settings=0, scope=self.split or ""))

    def work(self, unit, folder):
        (path := folder / unit.settings[0] / f"{unit.name}.wav").parent.mkdir(parents=True)
        path.write_bytes(b"made from " + unit.item.path.read_bytes())
        return unit.settings[0]

    def join(self, done, folder):
        splits = {each.unit.name: each.result for each in done}
        (folder / f"{self.split}.json").write_text(json.dumps(splits))


class Cut(Copy):
    kind = OutputKind.CORPUS


@pytest.fixture
def root(tmp_path):
    return tmp_path / "corpus"


@pytest.fixture
def prepare(root, tmp_path):
    def prepare(source=root, out=tmp_path / "out", job=Copy, **options):
        job(source=source, out=out, workers=1, **options).run()
        path = out / f"{options.get('split')}.json"
        return json.loads(path.read_text()) if path.exists() else None

    return prepare


def add(root, *names):
    """Write files of one size, which all differ."""
    return write(root, {f"{name}.wav": f"{name:>20}" for name in names})


def numbered(count, first=0):
    return [f"{'ab'[n % 2]}/{n:03d}" for n in range(first, first + count)]


def splits_of(source, *args, **options):
    splits = Corpus(source).split(*args, **options)
    return {each.name: split for split in splits for each in splits[split]}


def valid(splits):
    return {name for name, split in splits.items() if split == "valid"}


def test_a_split_does_not_depend_on_the_other_recordings(root):
    before = splits_of(add(root, *numbered(400)))
    assert 35 < len(valid(before)) < 65
    for name in random.Random(0).sample(sorted(before), 100):
        (root / f"{name}.wav").unlink()
        del before[name]
    assert before.items() <= splits_of(add(root, "a/0", "a/00", "0/0")).items()


def test_the_draws_never_change(root):
    assert valid(splits_of(add(root, *"abcdefghijklmnop"), 4)) == set("egikno")


@pytest.mark.parametrize("every", [2, 8, 1000])
def test_a_tiny_corpus_gets_every_split(tmp_path, every):
    for case in range(8):
        root = add(tmp_path / str(case), f"{case}a", f"{case}b")
        assert sorted(splits_of(root, every).values()) == ["train", "valid"]
        found = splits_of(add(root, "c"), every, test_every=every)
        assert sorted(found.values()) == ["test", "train", "valid"]


def test_every_speaker_keeps_a_training_clip(root):
    add(root, *(f"{n}/1" for n in range(20)), "0/2")
    assert len(held := valid(splits_of(root, 2, every_speaker_trains=True))) == 1
    assert held < {"0/1", "0/2"}


@pytest.mark.parametrize(
    "options", [{"valid_every": 1}, {"valid_speakers": ["a", "b"]}, {"valid_speakers": ["c"]}]
)
def test_no_split_may_be_empty(root, options):
    with pytest.raises(ConfigError):
        splits_of(add(root, *numbered(4)), **options)


def test_out_keeps_its_splits_while_recordings_come_go_and_change_names(root, prepare):
    rng, names = random.Random(1), (f"x{number}" for number in range(99))
    add(root, next(names), next(names))
    seen, away = {}, []
    prepare(valid_every=3)
    for _ in range(25):
        splits = prepare()
        for name, split in splits.items():
            assert seen.setdefault((root / f"{name}.wav").read_text(), split) == split
        name = rng.choice(sorted(splits))
        path, change = (
            root / f"{name}.wav",
            rng.choice(["add", "rename", "swap", "leave", "return"]),
        )
        if change == "rename":
            path.rename(root / f"{next(names)}.wav")
        elif change == "swap":
            other = root / f"{rng.choice(sorted(splits))}.wav"
            texts = other.read_text(), path.read_text()
            write(root, dict(zip((path.name, other.name), texts)))
        elif change == "leave" and list(splits.values()).count(splits[name]) > 1:
            away.append(path.read_text())
            path.unlink()
        elif change == "return" and away:
            write(root, {f"{next(names)}.wav": away.pop()})
        else:
            add(root, next(names))
    assert len(seen) > 8


def test_an_edited_recording_keeps_its_split_and_flags_outrank_earlier_splits(root, prepare):
    add(root, *numbered(24))
    named = prepare(valid_speakers=["a"])
    assert valid(named) == set(numbered(24)[::2])
    write(root, {f"{name}.wav": f"louder {name}" for name in named})
    assert prepare() == named
    assert valid(prepare(valid_speakers=["b"])) == set(numbered(24)[1::2])
    assert prepare(valid_every=4) == splits_of(root, 4) == prepare()


def test_the_corpus_outranks_earlier_splits(root, prepare):
    def mark(splits):
        rows = "".join(f"{name}\t{split}\n" for name, split in splits.items())
        write(root, {"transcripts.tsv": f"id\tsplit\n{rows}"})
        return splits

    add(root, *(names := numbered(6)))
    prepare(valid_every=2)
    for splits in "train train train valid test test", "test valid train train train train":
        assert mark(dict(zip(names, splits.split()))) == prepare()


def test_shards_agree_with_one_run(root, prepare):
    add(root, *numbered(6))
    earlier = prepare(valid_speakers=["a"])
    add(root, *numbered(6, 6))
    assert prepare(shard=(2, 2)) == earlier
    assert prepare(shard=(1, 2)).items() > earlier.items()


@pytest.mark.parametrize(
    "files",
    [
        lambda split, name, root: {f"{split}.tsv": f"{root}\n{name}\tv.mp4\ta.wav\t1\t640\n"},
        lambda split, name, root: {f"{split}.tsv": f"{root}/{name}.wav\n"},
        lambda split, name, root: {f"{split}_list.txt": f"/before/it/moved/{name}.wav|0\n"},
        lambda split, name, root: {f"{split}/wav.scp": f"{name.replace(' ', '_')} x.wav\n"},
        lambda split, name, root: {f"{split}/{name}.npy": ""},
    ],
)
def test_a_folder_without_a_record_keeps_its_splits(root, prepare, tmp_path, files):
    drawn = splits_of(add(root, "an n/1", "an n/2"))
    opposite = dict(zip(drawn, reversed(drawn.values())))
    for name, split in opposite.items():
        write(tmp_path / "out", files(split, name, root))
    assert prepare() == opposite == prepare()


def test_one_folder_cannot_hold_a_recording_in_train_and_in_test(root, prepare, tmp_path):
    add(root, *numbered(4))
    prepare(split="train")
    assert prepare(add(tmp_path / "new", "c/9"), split="test") == {"c/9": "test"}
    shutil.copy(root / "a/000.wav", tmp_path / "new/copy.wav")
    with pytest.raises(ConfigError, match="would be in test, and is in train as 'a/000'"):
        prepare(tmp_path / "new", split="test")


def test_links_count_once(root):
    before = splits_of(add(root, *numbered(20)))
    (root / "0 link").symlink_to(root / "a")
    (root / "0.wav").symlink_to(root / "b/001.wav")
    os.link(root / "b/003.wav", root / "hard.wav")
    assert splits_of(root) == before
    assert sorted(each.name for each in find_recordings(root)[0]) == sorted(before)
    (root / "test").symlink_to(root / "b")
    names = {name: split for name, split in splits_of(root).items() if name[0] != "a"}
    assert names == {f"test{name[1:]}": "test" for name in before if name[0] == "b"}


def test_copies_lie_on_one_side_and_only_they_are_read_whole(root, monkeypatch):
    shutil.copytree(add(root, *numbered(40)) / "a", root / "backup")
    hashed, digest = [], digests.file_digest
    monkeypatch.setattr(digests, "file_digest", lambda path: hashed.append(path) or digest(path))
    write(root, {"near/1.wav": "1" + " " * 9000, "near/2.wav": "2" + " " * 9000})
    splits = splits_of(root, 2)
    copies = [(splits[name], splits[f"backup{name[1:]}"]) for name in numbered(40)[::2]]
    assert set(copies) == {("train", "train"), ("valid", "valid")}
    assert len(hashed) == 42
    assert {"near/1", "near/2"} <= splits_of(root, valid_speakers=["b"]).keys()
    assert not any("backup" in name for name in splits_of(root, valid_speakers=["a"]))


def test_a_copy_of_a_test_recording_is_not_trained_on(root):
    add(root, "train/1", "train/2", "dev/3", "test/4")
    for copy, original in ("train/5", "test/4"), ("train/6", "dev/3"), ("dev/7", "test/4"):
        shutil.copy(root / f"{original}.wav", root / f"{copy}.wav")
    assert sorted(splits_of(root)) == ["dev/3", "test/4", "train/1", "train/2"]
    for corpus in Corpus(root), Corpus(root, subsets=["train"]):
        assert "train/5" not in [each.name for each in corpus.as_split("train")["train"]]


def test_copies_in_arks_and_from_commands_are_found(root):
    sounds = {name: (16000, voice(root / f"sound/{name}.wav")) for name in "abc"}
    for split, names in ("train", "ab"), ("test", "b"):
        folder, own = root / "data" / split, {f"{split}-{name}": sounds[name] for name in names}
        folder.mkdir(parents=True)
        kaldiio.save_ark(str(folder / "wav.ark"), own, scp=str(folder / "wav.scp"))
        with open(folder / "wav.scp", "a") as scp:
            scp.write(f"{split}-c cat '{root}/sound/c.wav' # {split} |\n")
    splits = Corpus(root / "data", allow_pipes=True).own_splits()
    assert [each.name for each in splits["train"]] == ["train-a"]


def test_segments_that_overlap_are_copies(root):
    def segments(times):
        rows = (f"s{start:g} talk {start} {end}\n" for start, end in times)
        return {"wav.scp": f"talk {root}/talk.wav\n", "segments": "".join(rows)}

    pairs = [(4 * n + start, 4 * n + start + 2.5) for n in range(20) for start in (0, 1.5)]
    splits = splits_of(write(root / "all", segments(pairs)), 2)
    sides = {(splits[f"s{4 * n}"], splits[f"s{4 * n + 1.5}"]) for n in range(20)}
    assert sides == {("train", "train"), ("valid", "valid")}
    write(root / "data/train", segments([(0, 2), (1, 3), (2.5, 4), (5, 6)]))
    write(root / "data/test", segments([(3, 5)]))
    trained = Corpus(root / "data").own_splits()["train"]
    assert [each.name for each in trained] == ["s0", "s1", "s5"]


def test_a_corpus_beside_another_follows_its_splits(tmp_path):
    first = Corpus(add(tmp_path / "noise", *numbered(40)))
    splits = first.split(3, test_every=3)
    inner = Corpus(tmp_path / "noise/a").split(3, test_every=3, beside=[first])
    for split, members in inner.items():
        assert {each.path for each in members} <= {each.path for each in splits[split]}


@pytest.mark.parametrize("job", [Copy, Cut])
@pytest.mark.parametrize("place", ["prepared", "a/deep", "."])
def test_our_outputs_inside_a_corpus_are_not_recordings(root, prepare, tmp_path, job, place):
    add(root, *numbered(6))
    splits = prepare(out=root / place, job=job)
    assert prepare(out=root / place, job=job) == splits
    if (job, place) != (Cut, "."):
        assert prepare(root.rename(tmp_path / "moved")) == splits


def test_a_corpus_that_we_wrote_is_one_without_its_left_overs(root, prepare, tmp_path):
    add(root, "a/1", "a/2", "a/3")
    prepare(out=(cut := tmp_path / "all/cut"), job=Cut, split="x")
    (root / "a/3.wav").unlink()
    prepare(out=cut, job=Cut, split="x")
    assert (cut / "x/a/3.wav").exists()
    add(tmp_path / "all", "other/4")
    for source, names in (cut, "12"), (cut / "x", "12"), (cut.parent, "124"):
        assert [each.name[-1] for each in Corpus(source).recordings] == list(names)
    touch(cut, ".fairseq-speech/moves.json")
    with pytest.raises(DataError, match="is unfinished"):
        Corpus(cut)


@pytest.mark.parametrize(
    "files",
    [
        {"speakers.txt": "", "valid_list.txt": "", "audio/a/0.wav": ""},
        {"features.json": "", "codebook.npy": "", "train/audio/0.wav": ""},
        {"train/clips.tsv": "", "train/000000.wav": ""},
        {"files.tsv": "", "left_out.tsv": "", "a/0.wav": ""},
        {"crops.tsv": "", "contact_sheet.png": "", "audio/0.wav": ""},
        {"train.tsv": "/corpus\n", "audio/0.wav": ""},
        {"babble/train.tsv": "/noise/0.wav\n", "babble/train/000000.wav": ""},
        {"origin-01234567.json": '{"files": ["0.wav"]}', "0.wav": ""},
        {"0.wav.origin.json": "{}", "0.wav": ""},
    ],
)
def test_outputs_without_a_record_are_known_by_their_files(root, files):
    write(add(root, "a/1") / "old", files)
    assert [each.name for each in Corpus(root).recordings] == ["a/1"]
    assert len(Corpus(root / "old").recordings) == 1


def test_the_lists_of_a_corpus_are_never_overwritten(root, prepare):
    @dataclasses.dataclass
    class Overwrite(Copy):
        def join(self, done, folder):
            (folder / "transcripts.tsv").write_text("")

    write(add(root, "1", "2"), {"transcripts.tsv": "id\tspeaker\n1\tann\n2\tann\n"})
    with pytest.raises(ConfigError, match="is an input of this command"):
        prepare(out=root, job=Overwrite, overwrite=True)


def test_a_unit_changes_with_its_span_and_with_the_output_of_its_command(root):
    def unit(end):
        write(root, {"wav.scp": f"r cat '{root}/a.wav' |\n", "segments": f"u r 0 {end}\n"})
        corpus = Corpus(root, allow_pipes=True)
        return corpus.unit(corpus.recordings[0])[2:]

    add(root, "a")
    first = unit(1)
    assert unit(1) == first != unit(2)
    write(root, {"a.wav": "another sound"})
    assert unit(1) != first
