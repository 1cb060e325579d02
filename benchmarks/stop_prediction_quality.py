"""How well long recordings are cut and transcribed, on joined sentences whose edges are known.

python -m benchmarks.stop_prediction_quality CORPUS WORK --tune-on A,B,C --score-on D,E

CORPUS has one file for each sentence, with text. A second run uses the work of the first.
"""

from __future__ import annotations

import argparse
import itertools
import json
import os
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile
from scipy import ndimage

from fairseq_speech_ext import api
from fairseq_speech_ext.cli.main import main as fairseq_speech
from fairseq_speech_ext.formats.kaldi.wav_scp import WavScp
from fairseq_speech_ext.pretrained.whisper import Whisper
from fairseq_speech_ext.scoring.text import count_word_errors, normalize_text
from fairseq_speech_ext.stop_prediction.model.boundaries import (
    count_hits,
    pair_boundaries,
    peaks_above,
    precision_recall_f1,
)
from fairseq_speech_ext.stop_prediction.tools.cutting.scan import scan_recording
from fairseq_speech_ext.stop_prediction.tools.cutting.sound import sound_runs
from fairseq_speech_ext.stop_prediction.tools.pauses import find_speech, join, without_rumble

RATE, FRAME_SECONDS, TOLERANCE_SECONDS, SPEECH_RANGE_DB = 16000, 0.01, 0.2, 25

Clips = dict[str, np.ndarray]
"""The starts and ends [clips, 2] in each recording."""


class Joined(NamedTuple):
    sentences: Sequence[api.Recording]
    truth: np.ndarray
    level: np.ndarray
    """In decibels, for each frame."""


def write_joined(
    corpus: Sequence[api.Recording], speakers: Sequence[str], orders: int, folder: Path
) -> dict[str, Joined]:
    """Join each speaker's sentences in several orders, as `prepare stop_prediction` does."""
    joined = {}
    for speaker, order in itertools.product(speakers, range(orders)):
        own = [each for each in corpus if each.speaker == speaker]
        rng = api.keyed_generator(0, speaker, order, "join")
        own = [own[index] for index in rng.permutation(len(own))]
        pauses = np.rint(rng.uniform(0.3, 1.2, len(own) + 1) * RATE).astype(int).tolist()
        found = [find_speech(each.read(RATE), RATE, each.path) for each in own]
        samples, starts, ends = join(found, pauses, rng)
        (folder / speaker).mkdir(parents=True, exist_ok=True)
        soundfile.write(folder / speaker / f"{order}.wav", samples, RATE)
        frame = round(FRAME_SECONDS * RATE)
        frames = without_rumble(samples, RATE)[: len(samples) // frame * frame].reshape(-1, frame)
        level = 10 * np.log10(frames.var(axis=1) + 1e-12)
        joined[f"{speaker}-{order}"] = Joined(own, np.c_[starts, ends] / RATE, level)
    return joined


def energy_rules(joined: dict[str, Joined]) -> Iterator[Clips]:
    """Yield the clips of each rule on a grid: a sentence ends where the level stays low."""
    thresholds = [(100, -db) for db in range(9, 50, 3)] + [(5, db) for db in range(3, 31, 3)]
    for smoothing in 1, 7, 15:
        levels = {name: ndimage.median_filter(e.level, smoothing) for name, e in joined.items()}
        for percentile, decibels in thresholds:
            loud = {
                n: sound_runs(v >= np.percentile(v, percentile) + decibels)
                for n, v in levels.items()
            }
            for pause in range(10, 96, 5):
                yield {name: _bridged(runs, pause) * FRAME_SECONDS for name, runs in loud.items()}


def _bridged(runs: np.ndarray, pause: int) -> np.ndarray:
    edges = runs.ravel()
    gaps = edges[1:-1].reshape(-1, 2)
    return np.r_[edges[:1], gaps[gaps[:, 1] - gaps[:, 0] >= pause].ravel(), edges[-1:]].reshape(
        -1, 2
    )


def boundary_scores(clips: Clips, joined: dict[str, Joined]) -> dict[str, float]:
    counts = np.zeros(3)
    for name, each in joined.items():
        for found, true in zip(clips[name].T, each.truth.T):
            counts += count_hits(found, true, TOLERANCE_SECONDS), len(found), len(true)
    return precision_recall_f1(*counts)


def speech_lost(clips: Clips, joined: dict[str, Joined]) -> tuple[float, float]:
    """Return the seconds of loud frames within sentences that no clip holds, and of all those."""
    lost = total = 0
    for name, each in joined.items():
        loud = np.flatnonzero(each.level > np.percentile(each.level, 95) - SPEECH_RANGE_DB)
        times = (loud + 0.5) * FRAME_SECONDS
        times = times[each.truth.ravel().searchsorted(times) % 2 == 1]
        lost += int((clips[name].ravel().searchsorted(times) % 2 == 0).sum())
        total += len(times)
    return lost * FRAME_SECONDS, total * FRAME_SECONDS


def report(method: str, clips: Clips, joined: dict[str, Joined]) -> None:
    scores = ", ".join(
        f"{key} {value:.3f}" for key, value in boundary_scores(clips, joined).items()
    )
    lost, total = speech_lost(clips, joined)
    print(f"== {method}: {scores}; lost {lost:.2f} of {total:.1f} s of speech", flush=True)


def run(*words: object) -> None:
    if status := fairseq_speech(list(map(str, words))):
        sys.exit(status)


def cut(recordings: Path, out: Path, *flags: object) -> Clips:
    run("infer", "stop_prediction", recordings, "--out", out, *flags)
    kaldi, clips = WavScp(out / "wav.scp", out / "segments"), defaultdict(list)
    for segment in map(kaldi.segment, range(len(kaldi))):
        clips[segment.recording].append((segment.start, segment.end))
    return {name: np.array(spans) for name, spans in clips.items()}


def predicted_sentences(recordings: Path, checkpoint: Path) -> Clips:
    """Return the model's own starts and ends, before `infer` moves them out of all sound."""
    task, model = api.load_task_and_model(checkpoint)
    config: Any = task.cfg
    clips = {}
    for path in recordings.glob("*/*.wav"):
        scan = scan_recording(model, config, path)
        starts, ends = (peaks_above(row, config.boundary_threshold) for row in scan.scores)
        slots = np.reshape(pair_boundaries(starts, ends, len(scan.sound)), (-1, 2))
        clips[f"{path.parent.name}-{path.stem}"] = slots * scan.slot_seconds
    return clips


def report_word_errors(joined: dict[str, Joined], out: Path, model: str) -> None:
    """Compare the text of the clips with that of the true sentences, recording by recording."""
    cache = out.with_name(f"sentences-{Path(model).name}.json")
    alone = json.loads(cache.read_text()) if cache.exists() else {}
    if new := sorted(
        {s for each in joined.values() for s in each.sentences if s.name not in alone}
    ):
        heard = Whisper(model).transcribe([each.read(RATE) for each in new], "en")
        alone |= {each.name: transcript.text for each, transcript in zip(new, heard)}
        cache.write_text(json.dumps(alone))
    clips = defaultdict(list)
    for _, row in api.read_table(out / "transcripts.tsv", ["path", "text"]):
        clips[row["path"].rpartition("-")[0]].append(row["text"])

    def normalized(texts: Iterator[Sequence[str]]) -> list[str]:
        return [" ".join(map(normalize_text, own)) for own in texts]

    references = normalized([s.text or "" for s in each.sentences] for each in joined.values())
    for kind, texts in (
        ("true sentences", ([alone[s.name] for s in each.sentences] for each in joined.values())),
        ("clips", (clips[name] for name in joined)),
    ):
        errors, words = count_word_errors(references, normalized(texts))
        print(f"== WER of the {kind}: {errors / words:.1%} of {words} words", flush=True)


def report_memory(recordings: Path, work: Path, speech_minutes: float, *flags: str) -> None:
    """Cut ten minutes and an hour, each in a process. Silence follows `speech_minutes`."""
    speech = np.concatenate([api.read_audio(p, RATE) for p in sorted(recordings.glob("*/*.wav"))])
    for minutes in 10, 60:
        samples = np.resize(speech, minutes * 60 * RATE)
        samples[round(speech_minutes * 60 * RATE) :] = 0
        soundfile.write(path := work / f"{minutes}-minutes.wav", samples, RATE)
        out = work / f"memory-{os.getpid()}-{minutes}"
        # A small process starts it, or its peak would begin at the size of this one.
        code = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True); "
        code += "print(*r.getrusage(r.RUSAGE_CHILDREN)[:3])"
        command = Path(sys.executable).with_name("fairseq-speech"), "infer", "stop_prediction"
        words = [sys.executable, "-c", code, *command, path, "--out", out, *flags]
        user, system, peak = map(float, subprocess.check_output(list(map(str, words))).split()[-3:])
        print(f"== {minutes} minutes: {peak / 1024:.0f} MiB, {user + system:.0f} CPU-seconds")


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--tune-on", type=api.list_of(str), required=True, help="speakers")
    parser.add_argument("--score-on", type=api.list_of(str), required=True, help="other speakers")
    parser.add_argument("--orders", type=int, default=3, help="recordings of each speaker")
    parser.add_argument("--whisper", help="a model; without it, only cuts without text are scored")
    parser.add_argument("--memory", type=float, metavar="SPEECH_MINUTES", help="measure only that")
    args = parser.parse_args(argv)
    work, transcribe = args.work, ["--transcribe", args.whisper] if args.whisper else []
    corpus = api.Corpus(args.corpus, with_text=True).recordings
    scored = write_joined(corpus, args.score_on, args.orders, work / "scored")
    if args.memory:
        return report_memory(work / "scored", work, args.memory, *transcribe)

    tuning = write_joined(corpus, args.tune_on, args.orders, work / "tuning")
    rules = energy_rules(tuning | scored)
    report("energy", max(rules, key=lambda clips: boundary_scores(clips, tuning)["f1"]), scored)
    report("silero-vad", cut(work / "scored", work / "by_silero"), scored)
    if not args.whisper:
        return
    report("with punctuation", cut(work / "scored", work / "by_whisper", *transcribe), scored)
    report_word_errors(scored, work / "by_whisper", args.whisper)

    write_joined(corpus, args.tune_on, 1, work / "unlabelled")
    cut(work / "unlabelled", work / "labels", *transcribe, "--margin", 0.3)
    flags = (
        "--repeats",
        50,
        "--held-out-repeats",
        5,
        "--perturb",
        "--valid-speakers",
        args.tune_on[0],
    )
    run("prepare", "stop_prediction", "sentences", work / "labels", "--out", work / "data", *flags)
    run("train", "stop_predictor_tiny", work / "data", "--out", work / "model")
    model = "--checkpoint", work / "model/checkpoint_best.pt"
    report("predictor", cut(work / "scored", work / "by_predictor", *model), scored)
    report("its own boundaries", predicted_sentences(work / "scored", model[1]), scored)


if __name__ == "__main__":
    main()
