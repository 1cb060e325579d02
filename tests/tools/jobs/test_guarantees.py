"""The four guarantees, for every job: random edits, failures and kills between its runs."""

import hashlib
import io
import multiprocessing
import os
import random
import shutil
import signal
import sys
from contextlib import redirect_stderr, redirect_stdout

import numpy as np
import pytest
import soundfile

from fairseq_speech_ext import DataError
from fairseq_speech_ext.cli.main import main
from fairseq_speech_ext.formats.atomic import write_lines
from fairseq_speech_ext.formats.audio.clips import read_audio
from fairseq_speech_ext.formats.job_record import require_finished
from tests.av_hubert.crops import faces

pytestmark = pytest.mark.slow

AV = "prepare av_hubert_pretraining"
# Each command, and a change of its settings.
SPLITTING = {
    f"{AV} manifests SRC/audio --valid-every 3": "",
    f"{AV} noise SRC/audio": "",
    "prepare masked_set SRC/audio --encoder ENCODER --layer 1 --valid-every 3": "--layer 2",
    "prepare mel_conversion SRC/audio --valid-every 3": "--copy-audio",
    "prepare vec2wav SRC/audio --encoder mel --clusters 2 --valid-every 3": "--clusters 3",
}
DATA = {
    **SPLITTING,
    f"{AV} features SRC/av --splits train": "",
    "prepare stop_prediction sentences SRC/audio --valid-every 3": "--max-pause 0.9",
    "prepare stop_prediction segments SRC/kaldi": "",
    "prepare stop_prediction libritts SRC/books --chapters SRC/books": "",
    "pack mel_conversion SRC/mel num_domains=2 --split train": "",
    "show mel_conversion SRC/mel num_domains=2 --batch-size 1 --out OUT/a.png": "--batch 2",
}
ADDING_UP = {
    f"{AV} clusters SRC/av --splits train --clusters 2": "--clusters 3",
    f"{AV} crops SRC/faces --landmarks SRC/landmarks": "",
    "sample OUT --utterances 2": "--seed 2",
    "infer av_hubert_pretraining SRC/audio/ann/0/ann0x.wav --checkpoint MODEL "
    "--features OUT/a.npy": "--layer 1",
    "infer masked_set DATA/valid --checkpoint MODEL --count 9 --out OUT/a.npy": "--seed 2",
    "infer mel_conversion SRC/audio --checkpoint MODEL --speaker 0 --mel-only": "--speaker 1",
    "infer stop_prediction SRC/audio --checkpoint MODEL --threshold 0.01": "--margin 0",
    "infer vec2wav resynthesize DATA --checkpoint MODEL": "",
}
CORE = [f"{speaker}/{n}/{speaker}{n}x" for speaker in ("ann", "bob") for n in range(3)]


class Source:
    """One set of recordings, with the lists and videos that the different jobs read."""

    def __init__(self, folder, speech, rng, with_faces):
        self.folder, self.names = folder, []
        self._speech, self._rng, self._with_faces = speech, rng, with_faces
        for name in CORE:
            self.add(name)

    def add(self, name):
        self.names.append(name)
        self.record(name)
        write_lines(self._table(name), ["s\tText.\tText.\ttrue\t0.1\t0.5\t20"])
        self._list()

    def copy(self, name, other):
        self.add(other)
        shutil.copy(self._wav(name), self._wav(other))

    def record(self, name):
        """Write new content of the same size, and keep the dates, as some tools do."""
        wav, start = self._wav(name), self._rng.randrange(len(self._speech) - 9600)
        dates = wav.stat() if wav.exists() else None
        wav.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(wav, self._speech[start : start + 9600], 16000)
        if dates:
            os.utime(wav, ns=(dates.st_atime_ns, dates.st_mtime_ns))
        chapter = self._table(name).with_name(f"{wav.parent.name}.wav")
        chapter.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(wav, chapter)
        if self._with_faces:
            faces.save_video(self._video(name), [faces.dot(level=100 + start % 150)] * 3)
            faces.save_pickle(self.folder / f"landmarks/{name}.pkl", [faces.landmarks()] * 3)

    def damage(self, name):
        for path in filter(os.path.exists, (self._wav(name), self._video(name))):
            path.write_bytes(b"not media" * 9)

    def remove(self, name):
        self.names.remove(name)
        for path in (self._wav(name), self._video(name), self._table(name)):
            path.unlink(missing_ok=True)
        self._list()

    def _wav(self, name):
        return self.folder / f"audio/{name}.wav"

    def _video(self, name):
        return self.folder / f"faces/{name}.mp4"

    def _table(self, name):
        speaker, chapter, _ = name.split("/")
        return self.folder / f"books/{speaker}/{chapter}/{speaker}_{chapter}.book.tsv"

    def _list(self):
        wavs = {name.rpartition("/")[2]: self._wav(name) for name in sorted(self.names)}
        lists = {
            "kaldi/wav.scp": [f"{key} {wav}" for key, wav in wavs.items()],
            "kaldi/segments": [f"{key}-1 {key} 0 0.6" for key in wavs],
            "av/train.tsv": ["/", *(f"{key}\tnone\t{wav}\t15\t9600" for key, wav in wavs.items())],
            "mel/train_list.txt": [f"{wav}|{int(key < 'b')}" for key, wav in wavs.items()],
        }
        for name, lines in lists.items():
            write_lines(self.folder / name, lines)


def digests(folder):
    """The files that a user or a dataset sees, and what they hold."""
    paths = (path for path in folder.rglob("*") if path.is_file())
    found = {str(p.relative_to(folder)): hashlib.md5(p.read_bytes()).hexdigest() for p in paths}
    return {name: digest for name, digest in found.items() if ".fairseq-speech" not in name}


def call(words):
    with redirect_stderr(io.StringIO()) as log, redirect_stdout(io.StringIO()):
        return main(words), log.getvalue()


def call_and_kill(words, event, count):
    """Run in a child that gets SIGKILL just before its `count`th file event of this kind."""

    def run():
        left = iter(range(count))

        def kill(name, _):
            if name == event and next(left, None) is None:
                os.kill(os.getpid(), signal.SIGKILL)

        sys.addaudithook(kill)
        call(words)

    (child := multiprocessing.get_context("fork").Process(target=run)).start()
    child.join()
    assert child.exitcode in (0, -signal.SIGKILL)


def is_refused_as_unfinished(out):
    try:
        return bool(require_finished(out))
    except DataError:
        return True


def named_in(out, split, names):
    """The recordings that the files of a split name, in their paths or their text."""
    own = [name for name in digests(out) if any(p.startswith(split) for p in name.split("/"))]
    text = b" ".join(name.encode() + (out / name).read_bytes() for name in own)
    return {name for name in names if name.rpartition("/")[2].encode() in text}


@pytest.fixture(scope="module")
def speech(corpus):
    return np.concatenate([read_audio(p, 16000) for p in sorted(corpus.glob("audio/*.wav"))[:8]])


class Trial:
    def __init__(self, command, folder, speech, fill):
        self.rng = random.Random(f"{command} {os.environ.get('SPEECH_EXT_SEED', 1)}")
        self.source = Source(folder / "source", speech, self.rng, "crops" in command)
        self.command, self.out = command, folder / "out"
        whole = f"{command} --workers 1" + " --out OUT" * ("OUT" not in command)
        self.words = fill(whole, SRC=self.source.folder, OUT=self.out)

    def run(self, *more):
        before = digests(self.source.folder)
        status, self.log = call([*self.words, *more])
        assert digests(self.source.folder) == before
        return status

    def succeed(self, *more):
        """Never stale: the run gives what a run into an empty folder gives."""
        assert self.run(*more) == 0, self.log
        found, kept = digests(self.out), self.out.rename(self.out.with_name("kept"))
        assert self.run() == 0, self.log
        fresh = digests(self.out)
        shutil.rmtree(self.out)
        kept.rename(self.out)
        assert fresh and fresh.items() <= found.items()
        assert self.command in ADDING_UP or fresh == found

    def edit_corpus(self):
        self.source.record(self.rng.choice(CORE[:1] * 3 + CORE))
        self.source.add(f"ann/{(number := self.rng.randrange(10, 10**6))}/ann{number}x")
        if (earlier := self.source.names[-2]).startswith("ann") and earlier not in CORE:
            self.source.remove(earlier)

    def change_settings_and_kill(self):
        """Nothing lost, wherever the kill comes."""
        self.edit_corpus()
        self.words += {**DATA, **ADDING_UP}[self.command].split()
        for event in ("os.mkdir", "os.rename"):
            before = digests(self.out)
            call_and_kill(self.words, event, self.rng.randrange(1, 12))
            killed = digests(self.out)
            is_whole = killed == before or is_refused_as_unfinished(self.out)
            self.succeed()
            assert is_whole or killed == digests(self.out)
            self.edit_corpus()

    def fail(self):
        """Nothing lost, when an input is bad."""
        before = digests(self.out)
        self.source.damage(name := self.rng.choice(CORE))
        if self.run():
            after = digests(self.out)
            assert before == after or self.command.startswith("infer")
            assert set(before.values()) <= set(after.values())
        self.source.record(name)
        self.succeed()

    def edit_output(self):
        """Only ours: a file that the user has changed stays until --overwrite."""
        shutil.rmtree(self.out)  # so that no file is a left-over of an earlier run
        assert self.run() == 0, self.log
        lost, edited = (self.out / self.rng.choice(sorted(digests(self.out))) for _ in range(2))
        lost.unlink()
        edited.write_bytes(b"my own words")
        self.edit_corpus()
        before = digests(self.out)
        if self.run():
            assert digests(self.out) == before and "--overwrite" in self.log
        assert edited.read_bytes() == b"my own words"
        self.succeed("--overwrite")

    def lose_the_record(self):
        """Only ours: a folder of an earlier release looks like this."""
        shutil.rmtree(self.out / ".fairseq-speech")
        before = digests(self.out)
        assert self.run() == 2 and "--overwrite" in self.log
        assert digests(self.out) == before

    def add_copies(self):
        """No leak: each recording keeps its split, and its copy joins it or is passed over."""
        names = list(self.source.names)
        trained, held_out = (named_in(self.out, split, names) for split in ("train", "val"))
        copies = {name: f"bob/{n + 3}/copy{n}x" for n, name in enumerate(names)}
        for pair in copies.items():
            self.source.copy(*pair)
        assert self.run() == 0, self.log
        assert trained and held_out and not trained & held_out
        for split, others in (("train", held_out), ("val", trained)):
            assert not named_in(self.out, split, [*others, *map(copies.get, others)])


@pytest.mark.parametrize("command", [*DATA, *ADDING_UP])
def test_no_run_loses_leaks_or_keeps_stale_data(command, speech, fill_command, tmp_path):
    trial = Trial(command, tmp_path, speech, fill_command)
    for number in range(30 * ("noise" in command)):  # a tiny corpus's splits depend on its past
        trial.source.add(f"cy/{number}/cy{number}x")
    assert trial.run() == 0, trial.log
    for step in trial.rng.sample(
        [trial.change_settings_and_kill, trial.fail, trial.edit_output], 3
    ):
        step()
    if command in SPLITTING:
        trial.add_copies()
    trial.lose_the_record()
