"""Cutting recordings of any length into sentences."""

from __future__ import annotations

import logging
import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ...formats.atomic import atomic_folder, write_lines
from ...formats.audio.clips import audio_info, open_wav
from ...formats.audio.stream import stream_stored
from ...formats.kaldi.table import write_table
from ...formats.kaldi.wav_scp import Segment, write_segments, write_wav_scp
from ...problems import ConfigError, DataError, PathLike, Problems
from ...tools.corpus.recordings import Recording
from ...tools.results import Origin
from ...training.checkpoint import load_task_and_model
from ..config import StopPredictionTaskConfig
from .cutting.account import STRAY, TOO_LONG, TOO_SHORT, Account, CutRecording
from .cutting.inputs import find_inputs
from .cutting.plan import CutOptions, plan_clips
from .cutting.scan import scan_recording
from .cutting.sound import is_noisy

logger = logging.getLogger(__name__)


def cut_recordings(
    checkpoint: PathLike,
    source: Path,
    out: Path,
    options: CutOptions,
    *,
    threshold: float | None = None,
    speaker: str | None = None,
    device: str = "cpu",
) -> Account:
    """Write the clips of a file or a folder, and their lists, into the new folder `out`.

    A bad recording is left out and is in the account. If all are bad, that is an error.
    """
    overrides = {} if threshold is None else {"boundary_threshold": threshold}
    task, model = load_task_and_model(checkpoint)
    if not isinstance(task.cfg, StopPredictionTaskConfig):
        raise DataError("was not trained on the task stop_prediction", path=checkpoint)
    config, model = task.cfg.resolve({**vars(task.cfg), **overrides}), model.to(device)
    settings = {key: None if value == math.inf else value for key, value in asdict(options).items()}
    settings |= {"threshold": config.boundary_threshold, "speaker": speaker, "device": device}
    origin = Origin.of(checkpoint, recording=source, **settings)
    with atomic_folder(out) as folder:
        recordings, passed_over = find_inputs(source, speaker)
        account = Account([], passed_over, {})
        for recording in tqdm(recordings, unit="file", disable=len(recordings) == 1 or None):
            try:
                account.cut.append(_cut(model, config, recording, options, folder))
            except ConfigError:
                raise
            except DataError as error:
                account.failed[recording.path] = error.at(recording.path)
        if not account.cut:
            problems = Problems("collect")
            for failure in account.failed.values():
                problems.reject(failure)
            problems.raise_findings()
        _write_kaldi_lists(folder, account)
        account.write(folder)
        write_lines(folder / origin.file_name, [origin.as_json()])
    return account


def _cut(
    model: Any,
    config: StopPredictionTaskConfig,
    recording: Recording,
    options: CutOptions,
    folder: Path,
) -> CutRecording:
    name, path = recording.name, recording.path
    write_wav_scp(folder / "wav.scp", [(name, path)])  # a path that it refuses fails alone
    samples, rate, channels = audio_info(path)
    scan = scan_recording(model, config, path)
    if scan.sound.any() and not (scan.scores > config.boundary_threshold).any():
        logger.warning("%s: found no boundary; a lower --threshold finds more", path)
    if is_noisy(scan.sound, scan.level):
        logger.warning("%s: noise may hide soft words; a wider --margin keeps more", path)
    slot, seconds = scan.slot_seconds, samples / rate
    left_out = {(each.start * slot, min(each.stop * slot, seconds)): STRAY for each in scan.strays}
    clips: list[Segment] = []
    for span in plan_clips(scan, config.boundary_threshold, options):
        start, end = (min(round(time * rate), samples) / rate for time in span)
        if start == end:
            continue
        if options.min_seconds <= end - start <= options.max_seconds:
            clips.append(Segment(f"{name}-{len(clips):05d}", name, start, end))
        else:
            left_out[start, end] = TOO_SHORT if end - start < options.min_seconds else TOO_LONG
    try:
        _copy_clips(path, clips, rate, channels, folder)
    except DataError:
        for clip in clips:
            (folder / f"{clip.utterance}.wav").unlink(missing_ok=True)
        raise
    return CutRecording(recording, seconds, clips, left_out)


def _copy_clips(path: Path, clips: list[Segment], rate: int, channels: int, folder: Path) -> None:
    """The recording's own samples, with its rate and channels."""
    with stream_stored(path) as (stream, subtype):
        for name, _, start, end, _ in clips:
            first, last = round(start * rate), round(end * rate)
            with open_wav(folder / f"{name}.wav", rate, channels, subtype) as wav:
                for begin in range(first, last, 10 * rate):
                    wav.write(stream[begin : min(begin + 10 * rate, last)])


def _write_kaldi_lists(folder: Path, account: Account) -> None:
    """Kaldi refuses a recording without segments, so only `files.tsv` has those."""
    used = {each.recording.name: each.recording for each in account.cut if each.clips}
    speakers = {clip.utterance: used[clip.recording].speaker for clip in account.clips}
    utterances: dict[str, list[str]] = {}
    for utterance in sorted(speakers):
        utterances.setdefault(speakers[utterance], []).append(utterance)
    write_wav_scp(folder / "wav.scp", [(name, each.path) for name, each in used.items()])
    write_segments(folder / "segments", account.clips)
    write_table(folder / "utt2spk", speakers.items())
    write_table(folder / "spk2utt", [(key, " ".join(keys)) for key, keys in utterances.items()])
