"""What `check` looks at: manifest, media, labels, dictionaries and noise."""

from __future__ import annotations

import dataclasses
import os
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from ...api import Inspector, Probe
from ...dsp.filterbank import RATE
from ...formats.atomic import write_lines
from ...formats.audio.clips import audio_info
from ...formats.members import is_stored
from ...formats.text import TextFile
from ...formats.video.container import is_video
from ...formats.video.frames import video_info
from ...problems import STRICT, DataError, Problems
from ..config import MODALITIES, TRANSCRIPT_RATE, VIDEO_FPS, AVHubertTaskConfig
from ..data.dataset import AVHubertDataset
from ..data.expectations import require_usable_video
from ..data.features import count_samples
from ..data.label_origin import centroids_name, mislabelled_rows, record_path
from ..data.labels import LabelFile
from ..data.manifest import Manifest
from ..data.noise import NoiseMixer, noise_list_path
from ..data.vocabulary import Vocabulary, read_symbols, read_tokenizer
from .label_files import TOKENIZER_FILE

_SAMPLED_ROWS = 100


class AVHubertInspector(Inspector):
    """Media and each label file are checked apart, so that one bad file hides no other problem."""

    audio_rate = RATE

    def __init__(self, task: Any, split: str) -> None:
        self.config: AVHubertTaskConfig = task.cfg
        with task.problems.rejecting():
            task.require_origins(*task.origins_of(split))
        unlabelled = dataclasses.replace(self.config, labels=[])
        unlabelled.check_for_loading()
        unlabelled.noise_prob = 0.0
        self.dataset = AVHubertDataset(
            unlabelled, split, [], training=split.startswith("train"), problems=task.problems
        )
        self.manifest: Manifest = self.dataset.manifest
        self.bad_rows = set()
        self._labels: dict[str, LabelFile] = {}
        self._rates = dict(zip(self.config.labels, self.config.label_rates))

    @classmethod
    def assume(cls, task: Any, given: frozenset[str], split: str) -> dict[str, Any]:
        """Assume the labels that have dictionaries, their rates, and the modalities on disk."""
        config, problems = task.cfg, task.problems
        assumed: dict[str, Any] = {}
        folder, manifest = (
            Path(config.label_folder),
            Manifest(f"{config.data}/{split}.tsv", problems),
        )
        names = config.labels
        if "labels" not in given:
            listed = [path.name[5:-4] for path in sorted(folder.glob("dict.?*.txt"))]
            names = assumed["labels"] = [n for n in listed if (folder / f"{split}.{n}").exists()]
        if names and "label_rate" not in given:
            assumed["label_rate"] = [
                _guess_rate(config, manifest, split, name, problems) for name in names
            ]
        has_text = names and TRANSCRIPT_RATE in assumed.get("label_rate", config.label_rate)
        if has_text and "tokenizer_bpe_model" not in given and (folder / TOKENIZER_FILE).is_file():
            assumed["tokenizer_bpe_model"] = str(folder / TOKENIZER_FILE)
        if "modalities" not in given:
            rows = [
                manifest[n] for n in range(0, len(manifest), len(manifest) // _SAMPLED_ROWS + 1)
            ]
            found = [m for m in MODALITIES if any(is_stored(getattr(r, m)) for r in rows)]
            if len(found) == 1:
                assumed["modalities"] = found
                (absent,) = set(MODALITIES) - set(found)
                problems.warn(f"{manifest.path}: found no {absent} file, so none is checked")
        return assumed

    def check_lists(self) -> None:
        config, split = self.config, self.dataset.split
        is_needed = self.dataset.training or split == "valid"
        for name, rate in list(self._rates.items()):
            path = os.path.join(config.label_folder, f"{split}.{name}")
            if not (is_needed or os.path.lexists(path)):
                self.problems.warn(f"{path} does not exist, so the split can only be decoded")
                del self._rates[name]
                continue
            with self.problems.rejecting():
                vocabulary = _read_vocabulary(config, name, self.problems)
                self._labels[name] = LabelFile(path, self.manifest, vocabulary, rate=rate)
                self._check_lengths(self._labels[name])
                for row, error in mislabelled_rows(
                    self._labels[name], self.manifest, self.problems
                ):
                    self.bad_rows.add(row)
                    self.problems.reject(error)
        if config.noise_wav and (is_needed or Path(config.noise_wav, f"{split}.tsv").exists()):
            path = noise_list_path(config, split)
            NoiseMixer(config, path, self.problems).check_files(self.problems)

    @staticmethod
    def count_frames(config: Any, batch: Any, sizes: Any) -> tuple[int, int, float]:
        mask = batch["net_input"]["padding_mask"]
        real = int((~mask).sum())
        return real, mask.numel(), real / config.frame_rate

    def probe(self, index: int, traits: Any) -> Probe:
        position = int(self.dataset.rows[index])
        row = self.manifest[position]
        for name, labels in self._labels.items():
            self._count_tokens(position, labels, traits[f"{name} tokens"])
        shapes: dict[str, tuple[int, ...]] = {}
        for modality in sorted(set(self.config.media)):
            with self.problems.rejecting(), self.dataset.media.citing(position):
                if modality == "video":
                    video = video_info(row.video)
                    traits["video"][f"{video.width}x{video.height}"] += 1
                    require_usable_video(row.video, video, self.config)
                    shapes["video"] = video.shape
                else:
                    info = audio_info(row.audio)
                    self.count_audio(info, traits)
                    is_track = is_video(row.audio)
                    count = count_samples(row.audio) if is_track else info.samples_at(RATE)
                    shapes["samples"] = (count,)
        if len(shapes) < len(set(self.config.media)):
            return Probe()
        with self.dataset.media.citing(position):
            self.dataset.media.check(position, shapes)
        if "video" in shapes:
            return Probe(shapes["video"][0] / VIDEO_FPS, self.identify(row.video))
        return Probe(shapes["samples"][0] / RATE, self.identify(row.audio))

    def conclude(self, traits: Any) -> None:
        super().conclude(traits)
        for name, labels in self._labels.items():
            counts = traits[f"{name} tokens"]
            if counts["unknown"]:
                self.problems.warn(
                    f"{labels.path}: {100 * counts['unknown'] / sum(counts.values()):.3g}% of the "
                    "tokens become <unk>. Check that dictionary, labels and tokenizer belong "
                    "together."
                )

    def error(self, index: int, problem: str, fix: str | None = None) -> DataError:
        row = self.manifest[self.dataset.rows[index]]
        return DataError(problem, path=self.manifest.path, line=row.line, item=row.utt_id, fix=fix)

    def write_clean(self, out: Path) -> None:
        config, split = self.config, self.dataset.split
        rows = self.good_rows(len(self.manifest))
        write_lines(out / f"{split}.tsv", [self.manifest.root, *map(self.manifest.text, rows)])
        for name in self._rates:
            if name not in self._labels:
                raise DataError(f"its labels {name!r} cannot be matched with the manifest")
            _read_vocabulary(config, name)  # raises now: leaving a line out would renumber the rest
            write_lines(out / f"{split}.{name}", map(self._labels[name].text, rows))
            self.copy_into(out, _dictionary_path(config, name), config.tokenizer_bpe_model or "")
            centroids = os.path.join(config.label_folder, centroids_name(name))
            self.copy_into(out, centroids, record_path(self._labels[name].path))

    def _check_lengths(self, labels: LabelFile) -> None:
        config, frames = self.config, self.manifest.frames
        if not labels.is_transcript:
            for row in np.flatnonzero(labels.mismatched_rows(frames / config.sample_rate)).tolist():
                self.bad_rows.add(row)
                problem = (
                    f"has {labels.counts[row]} labels at label_rate={labels.rate:g}, but "
                    f"{frames[row]} frames at sample_rate={config.sample_rate}"
                )
                self.problems.reject(
                    self._label_error(labels, row, problem, "Correct the rate or the line.")
                )
            return
        if len(empty := np.flatnonzero(labels.counts == 0)):
            where = f"{labels.path}:{labels.line(empty[0])}"
            self.problems.warn(f"{where}: the transcript is empty, as {len(empty)} are in all")
        longest = int(frames[self.dataset.rows].max())
        if longest > (config.trim_size or longest):
            problem = f"items of up to {longest} frames would be cropped, but not their transcripts"
            self.problems.reject(
                DataError(problem, path=labels.path, fix="Raise max_trim_sample_size.")
            )

    def _count_tokens(self, row: int, labels: LabelFile, counts: Counter[str]) -> None:
        vocabulary, text = labels.vocabulary, labels.text(row)
        unknown = vocabulary.encode(text) == vocabulary.dictionary.unk()
        count = int(np.count_nonzero(unknown))
        counts["known"] += len(unknown) - count
        if count:
            counts["unknown"] += count
            if not labels.is_transcript:
                token = vocabulary.tokenize(text)[unknown.argmax()]
                problem = f"the label {token[:80]!r} is not in the dictionary"
                self.problems.reject(
                    self._label_error(labels, row, problem, "Use the labels' own dictionary.")
                )

    def _label_error(self, labels: LabelFile, row: int, problem: str, fix: str) -> DataError:
        item = self.manifest[row].utt_id
        return DataError(problem, path=labels.path, line=labels.line(row), item=item, fix=fix)


def _dictionary_path(config: AVHubertTaskConfig, name: str) -> str:
    return os.path.join(config.label_folder, f"dict.{name}.txt")


def _read_vocabulary(
    config: AVHubertTaskConfig, name: str, problems: Problems = STRICT
) -> Vocabulary:
    plain = Vocabulary(read_symbols(_dictionary_path(config, name), problems))
    is_target = config.is_s2s and name == config.labels[0]
    if config.tokenizer_bpe_model and (is_target or plain.has_pieces):
        return Vocabulary(plain.symbols, read_tokenizer(config.tokenizer_bpe_model))
    return plain


def _guess_rate(
    config: AVHubertTaskConfig, manifest: Manifest, split: str, name: str, problems: Problems
) -> int:
    """Return the rate that most lines of numbers have, and take all else for transcripts."""
    rates = []
    with problems.rejecting():
        lines = TextFile(os.path.join(config.label_folder, f"{split}.{name}")).numbered()
        for frames, (_, line) in zip(manifest.frames[:_SAMPLED_ROWS], lines):
            words = line.split()
            are_ids = "".join(words).isdecimal()
            rates.append(len(words) * config.sample_rate / max(frames, 1) if are_ids else 0)
    # Encoders and MFCCs run at a multiple of the video's rate, and lose a frame or two at the end.
    return VIDEO_FPS * round(np.median(rates or [0]) / VIDEO_FPS) or TRANSCRIPT_RATE
