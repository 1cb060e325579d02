"""Cutting recordings of any length into sentences."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

from ... import api
from ...formats.audio.clips import audio_info, open_wav
from ...formats.audio.stream import stream_stored
from ...formats.kaldi.wav_scp import write_wav_scp
from ...pretrained.silero import Silero
from ...pretrained.whisper import Whisper
from ..config import StopPredictionTaskConfig
from .cutting import report
from .cutting.inputs import find_inputs
from .cutting.plan import CutOptions, plan_clips
from .cutting.scan import Scan, scan_recording
from .cutting.sound import is_noisy
from .cutting.text import Transcriber, weigh_by_punctuation
from .cutting.voice import PAUSE_THRESHOLD, find_voice, score_pauses

_LISTS = (
    "wav.scp",
    "segments",
    "utt2spk",
    "spk2utt",
    "files.tsv",
    "left_out.tsv",
    "transcripts.tsv",
)
_COPIED_SECONDS = 10  # of a clip are in memory at a time


@dataclass
class CutRecordings(CutOptions, api.DeviceJob):
    """cut a recording, or a folder of them, into sentences, and transcribe them if asked"""

    recording: Path = api.flag(
        api.REQUIRED,
        "an audio file of any length, or a folder of them",
        positional=True,
        affects_work=False,
    )
    checkpoint: Optional[Path] = api.flag(None, "a trained model (default: cut with silero-vad)")
    transcribe: Optional[str] = api.flag(
        None,
        "a Whisper model on the Hugging Face hub, or its folder: write text, and cut by it",
        metavar="MODEL",
        affects_work=False,
    )
    language: Optional[str] = api.flag(None, "a code such as en (default: Whisper detects it)")
    batch_size: int = api.flag(
        8, "windows of 30 s that Whisper hears at once", minimum=1, affects_work=False
    )
    threshold: Optional[float] = api.flag(
        None,
        f"for a boundary (default: the model's boundary_threshold, or {PAUSE_THRESHOLD})",
        minimum=0,
    )
    min_seconds: float = api.flag(0.0, "leave out shorter clips", minimum=0)
    max_seconds: Optional[float] = api.flag(None, "leave out longer clips")
    speaker: Optional[str] = api.flag(
        None, "of all clips (default: as the corpus says, or the first folder)", affects_work=False
    )
    allow_test_in_train: bool = api.flag(
        False, "give no split to recordings that may be meant for testing", affects_work=False
    )

    name = "infer stop_prediction"
    version = 2
    kind = api.OutputKind.CORPUS
    tolerates_failures = True
    example = (
        "fairseq-speech infer stop_prediction books --out cut --transcribe openai/whisper-base"
    )

    def check(self) -> None:
        super().check()
        if self.max_seconds is not None and self.max_seconds < self.min_seconds:
            raise api.ConfigError("expected --min-seconds <= --max-seconds")
        if (self.threshold or 0) > 1:
            raise api.ConfigError(f"--threshold is {self.threshold}, expected at most 1")
        if not self.transcribe:
            self.refuse("without --transcribe", "language", "batch_size")

    def plan(self) -> api.Plan:
        recordings, self._passed_over = find_inputs(
            self.recording, self.out, self.speaker, allow_test=self.allow_test_in_train
        )
        self._recordings = {each.name: each for each in recordings}
        units = [api.Unit(each.name, each, [each.path]) for each in recordings]
        self._silero = Silero() if self.transcribe or not self.checkpoint else None
        self._whisper = Whisper(self.transcribe, self.device) if self.transcribe else None
        if self._whisper:
            self._whisper.require_language(self.language)
        return api.Plan(
            units,
            inputs=self._whisper.files if self._whisper else (),
            settings={"silero_vad": self._silero and self._silero.version},
            writes=[*_LISTS, *["text"] * bool(self._whisper)],
            claims=[f"*-{'[0-9]' * 5}.wav"],
        )

    def start(self) -> None:
        self._threshold = PAUSE_THRESHOLD if self.threshold is None else self.threshold
        self._config, self._model = StopPredictionTaskConfig.resolve({"data": self.out}), None
        if self.checkpoint:
            self._load_model(self.checkpoint)

    def _load_model(self, checkpoint: Path) -> None:
        task, model = api.load_task_and_model(checkpoint)
        if not isinstance(task.cfg, StopPredictionTaskConfig):
            raise api.DataError("was not trained on the task stop_prediction", path=checkpoint)
        self._config, self._model = task.cfg, model.to(self.device)
        self._threshold = task.cfg.boundary_threshold if self.threshold is None else self.threshold

    def work(self, unit: api.Unit, folder: Path) -> report.Cuts:
        path = unit.item.path
        write_wav_scp(folder / "wav.scp", [(unit.name, path)])  # a path that it refuses fails here
        (folder / "wav.scp").unlink()
        samples, rate, channels = audio_info(path)
        cuts = self._choose_cuts(unit.name, *self._scan(path), samples, rate)
        with stream_stored(path) as (stream, subtype):
            for name, start, end in cuts.clips:
                first, last, step = round(start * rate), round(end * rate), _COPIED_SECONDS * rate
                with open_wav(folder / f"{name}.wav", rate, channels, subtype) as wav:
                    for begin in range(first, last, step):
                        wav.write(stream[begin : min(begin + step, last)])
        return cuts

    def join(self, done: Sequence[api.Done], folder: Path) -> str:
        cut = {each.unit.item: report.Cuts(*each.result) for each in done}
        failed = {self._recordings[name].path: error for name, error in self.failures.items()}
        whisper = self._whisper.name if self._whisper else None
        outcome = report.Report(cut, self._passed_over, failed, whisper)
        outcome.write_transcripts(folder)
        outcome.write_sentences(folder)
        outcome.write_kaldi_lists(folder)
        outcome.write_tables(folder)
        return "\n".join(outcome.summary(self.target_seconds, self.out))

    def _scan(self, path: Path) -> tuple[Scan, Transcriber | None]:
        """Score the boundaries by the model or else by silero-vad, and then by the punctuation."""
        scan = scan_recording(self._model, self._config, path)
        if not self._silero:
            return scan, None
        voice = find_voice(self._silero, scan, path)
        by_pauses = score_pauses(scan, voice)
        if not self._whisper:
            return by_pauses, None
        transcriber = Transcriber(self._whisper, self.batch_size, self.remember, path, voice)
        words = transcriber.hear(by_pauses, self.language)
        return weigh_by_punctuation(by_pauses if self._model is None else scan, words), transcriber

    def _choose_cuts(
        self, name: str, scan: Scan, transcriber: Transcriber | None, samples: int, rate: int
    ) -> report.Cuts:
        """Return the clips of a recording, with times that fall on its own samples."""
        slot, seconds = scan.slot_seconds, samples / rate
        longest = math.inf if self.max_seconds is None else self.max_seconds
        clips: list[tuple[str, float, float]] = []
        left_out = [
            (s.start * slot, min(s.stop * slot, seconds), report.STRAY) for s in scan.strays
        ]
        spans, texts = plan_clips(scan, self._threshold, self), []
        all_texts = transcriber.texts(spans) if transcriber else []
        for index, span in enumerate(spans):
            start, end = (min(round(time * rate), samples) / rate for time in span)
            if end - start > longest:
                left_out.append((start, end, report.TOO_LONG))
            elif 0 < end - start < self.min_seconds:
                left_out.append((start, end, report.TOO_SHORT))
            elif start < end:
                clips.append((f"{name}-{len(clips):05d}", start, end))
                texts += all_texts[index : index + 1]
        remarks = {
            report.NO_SPEECH: not (clips or left_out),
            report.NO_BOUNDARY: scan.sound.any() and not (scan.scores > self._threshold).any(),
            report.NOISY: is_noisy(scan.sound, scan.level),
        }
        sentences = plan_clips(scan, self._threshold, CutOptions(0, self.max_pause))
        return report.Cuts(
            seconds,
            clips,
            left_out,
            [key for key in remarks if remarks[key]],
            [(start, end) for start, end in sentences if end - start > 1 / rate],
            texts,
            transcriber.languages if transcriber else [],
        )
