"""Utterances from Kaldi scp files, for training."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from typing import Any

import numpy as np

from ...api import (
    Batch,
    Item,
    PackSpec,
    file_digest,
    keyed_generator,
    launch_directory,
    lazy_values,
    pad_batch,
)
from ...dsp.filterbank import fit_length
from ...formats.arrays.fields import Field, FileField, LazyArray
from ...formats.audio.clips import INT16_SCALE, OpenAudio
from ...formats.kaldi.scp import parse_location
from ...formats.kaldi.wav_scp import WavScp
from ...kernels import kernels
from ...problems import Problems
from ..config import TABLE_KEYS, Vec2WavTaskConfig
from .cuts import MIN_FRAMES, draw_cut, first_sample
from .features import FeatureScp
from .scp_dataset import ScpDataset

_FIELDS = ("audio", "vqidx", "mel", "prompt")
_FEATURE_KEYS = (
    "sampling_rate",
    "hop_size",
    "win_length",
    "num_mels",
    "mel_framing",
    "length_tolerance",
    "prompt_fold_by_2",
)


class AudioMelSCPDataset(ScpDataset):
    """The utterances of `mel.scp`. Each is cut into a prompt and a target that do not overlap.

    An item is a whole utterance of L frames: `audio` [L*H], `vqidx` [L,G], `mel` [L,M] and `prompt`
    [L//2,D] (or [L,D] if not folded), with `utt_id` and `sampling_rate`. A batch is padded with 0:

        id, utt_id
        net_input
            vqidx           int64 [B,T,G]    the targets' tokens
            lengths         int64 [B]        the targets' frames
            prompt          float32 [B,P,D]
            prompt_lengths  int64 [B]
        mel                 float32 [B,T,M]
        audio               float32 [B,T*H]  in [-1, 1]

    B utterances, T target frames, P prompt frames, G token groups, D prompt width, M mel bands,
    H `hop_size`. A size, for `max_tokens` and `batch_frames`, is the mel's length before the cut.
    """

    pack_name = "vec2wav"
    _shortest = MIN_FRAMES

    def __init__(
        self,
        config: Vec2WavTaskConfig,
        split: str,
        *,
        training: bool,
        codebook: np.ndarray | None = None,
        problems: Problems | None = None,
    ) -> None:
        super().__init__(config, split, training, codebook, problems)
        self.fold = 2 if config.prompt_fold_by_2 else 1
        self.mels = FeatureScp(config, "mel_scp", split, config.num_mels, self.problems)
        self.audio = WavScp(
            config.file("wav_scp", split),
            config.optional_file("segments", split),
            allow_pipes=config.allow_pipes,
            base=launch_directory(),
            problems=self.problems,
        )
        others = (self.tokens, self.prompts, self.audio.table)
        rows = [self._match(table, self.mels) for table in others]
        for table in others:
            if len(table) > len(self.mels):
                unused = len(table) - len(self.mels)
                self.problems.note(f"{table.path} has {unused} keys that {self.mels.path} lacks")
        self.index = self.source.index
        lengths, self.prompts.width = self.index["lengths"], int(self.index["prompt_width"][0])
        # For each mel, the rows of its tokens, its prompt and its audio.
        self._table_rows = np.column_stack([each.astype(np.int32) for each in rows])
        kept = self._select(lengths, (lengths < 0) | (self._table_rows < 0).any(axis=1))
        self._keys, self.sizes = self.mels.keys, lengths[kept]

    def pack_spec(self) -> PackSpec:
        config = self.config
        settings = {key: getattr(config, key) for key in _FEATURE_KEYS}
        settings["codebook"] = [self.tokens.width, self.tokens.entries]
        paths = {key: config.optional_file(key, self.split) for key in TABLE_KEYS}
        sources = {key: file_digest(path) for key, path in paths.items() if path}
        return PackSpec(_FIELDS, settings, sources, {"audio": np.int16, "prompt": np.float16})

    def scan_files(self) -> dict[str, np.ndarray]:
        return {"lengths": self._measure(self.mels), "prompt_width": np.array([self.prompts.width])}

    def source_files(self, row: int) -> dict[str, str]:
        """Return the files of a row's entries. For a command, they are the files that it names."""
        tokens, prompt, utterance = self._table_rows[row].tolist()
        entries = {
            "mel": (self.mels, row),
            "vqidx": (self.tokens, tokens),
            "prompt": (self.prompts, prompt),
            "audio": (self.audio.recordings, self.audio.recording_rows[utterance]),
        }
        files = {}
        for role, (scp, position) in entries.items():
            place = parse_location(scp.value(position), scp.base)
            if not place.is_command:
                files[role] = place.path
                continue
            with suppress(ValueError):  # running the command will report its unclosed quote
                words = shlex.shlex(place.path, posix=True, punctuation_chars=True)
                words.whitespace_split = True
                paths = (os.path.join(scp.base, word) for word in words)
                files |= {f"{role} {n}": p for n, p in enumerate(paths) if os.path.isfile(p)}
        return files

    @contextmanager
    def read_record(self, row: int) -> Iterator[dict[str, Any]]:
        """Yield the utterance, cut to the frames that all four have. Audio has the int16 scale."""
        token_row, prompt_row, audio_row = self._table_rows[row].tolist()
        with (
            self.mels.matrix(row) as mel,
            self.tokens.matrix(token_row) as tokens,
            self.prompts.matrix(prompt_row) as prompt,
        ):
            frames = self._common_length(row, mel.shape[0], tokens.shape[0], prompt.shape[0])
            with self.audio.open(audio_row) as audio:
                count = audio.info.samples_at(self.sampling_rate)
                start = self._audio_start(row, count, mel.shape[0], frames)
                read_audio = partial(self._read_audio, audio, start)
                # A bad prompt must be found before its batch is made, if it is to be skipped.
                prompt_field = self.prompts.field if self.problems.skips else self.prompts.lazy
                yield {
                    "vqidx": self.tokens.field(token_row, tokens, frames),
                    "mel": self.mels.field(row, mel, frames),
                    "prompt": prompt_field(prompt_row, prompt, frames // self.fold),
                    "audio": FileField((frames * self.config.hop_size,), read_audio),
                }

    def load_item(self, index: int) -> Item:
        """Keep the frames of the item's cut at hand, because `collate` takes no others."""
        item = Item(sampling_rate=self.sampling_rate)
        with self.source.open(self.rows[index]) as record:
            for name, window in self._windows(self.draw_key(index), len(record["mel"])).items():
                item[name] = _as_item(name, record[name].keep(window))
        return item

    def collate(self, items: Sequence[dict[str, Any]]) -> Batch:
        mels = lazy_values(items, "mel")
        cuts = [self._windows(item["draw_key"], len(mel)) for item, mel in zip(items, mels)]
        targets, prompts, samples = ([cut[k] for cut in cuts] for k in ("mel", "prompt", "audio"))
        return {
            "net_input": self._net_input(items, targets, prompts),
            "mel": pad_batch(mels, windows=targets),
            "audio": pad_batch(lazy_values(items, "audio"), windows=samples),
        }

    def check_lengths(self, row: int, tokens: int, prompt: int, mel: int, samples: int) -> None:
        """Raise what loading would raise for an utterance with these lengths."""
        self._audio_start(row, samples, mel, self._common_length(row, mel, tokens, prompt))

    def _select(self, lengths: np.ndarray, bad: np.ndarray) -> np.ndarray:
        config, least = self.config, self._shortest
        limits = {
            "bad": bad,
            f"below min_num_frames={config.min_num_frames}": lengths < (config.min_num_frames or 0),
            f"above max_num_frames={config.max_num_frames}": lengths
            > (config.max_num_frames or np.inf),
            f"below the {least} frames that a prompt and a target need": lengths < least,
        }
        if self.training and config.batch_frames:
            limits[f"above batch_frames={config.batch_frames}"] = lengths > config.batch_frames
        drop, earlier = {}, np.zeros(len(lengths), bool)
        for reason, marked in limits.items():
            drop[f"{reason} (such as {self.mels.key(int(np.argmax(marked & ~earlier)))!r})"] = (
                marked
            )
            earlier |= marked
        fix = f"The lengths run from {lengths.min()} to {lengths.max()} frames; change the limits."
        return self.keep_rows(self.mels.path, len(lengths), drop, fix)

    def _windows(self, key: Sequence[int], frames: int) -> Mapping[str, range]:
        return _draw_windows(
            tuple(key), frames, self.fold, self.sampling_rate, self.config.hop_size
        )

    def _common_length(self, row: int, mel: int, tokens: int, prompt: int) -> int:
        lengths, tolerance = (mel, tokens, self.fold * prompt), self.config.length_tolerance
        listed = self.index["lengths"][row]
        if max(lengths) - min(lengths) > tolerance or min(lengths) < min(
            4 * self.fold, self._shortest
        ):
            fix = "Extract all three from the same audio, and check prompt_fold_by_2."
            if abs(self.fold * (width := self.prompts.width) - mel) <= tolerance:
                fix = f"Frames come first: transpose the prompt to [{width}, {prompt}]."
            raise self.mels.error(
                row,
                f"has {mel} mel frames, {tokens} token frames and {self.fold} x {prompt} prompt "
                f"frames, expected the same within length_tolerance={tolerance}",
                fix,
            )
        if abs(mel - listed) > tolerance:
            raise self.mels.error(
                row,
                f"has {mel} frames, but utt2num_frames says {listed}",
                "Write utt2num_frames again, or delete it.",
            )
        return min(lengths)

    def _audio_start(self, row: int, count: int, mel_frames: int, frames: int) -> int:
        config = self.config
        if (start := first_sample(config, count, mel_frames, frames)) is None:
            rate, hop = config.sampling_rate, config.hop_size
            raise self.audio.table.error(
                self._table_rows[row, 2],
                f"has {count} samples at {rate} Hz, which do not fit its {mel_frames} mel "
                f"frames: those cover {mel_frames * hop} at hop_size={hop}",
                "Set sampling_rate, hop_size, win_length and mel_framing to the mels' own.",
            )
        return start

    def _read_audio(self, audio: OpenAudio, start: int, window: range) -> np.ndarray:
        first, stop = start + window.start, start + window.stop
        samples = audio.read_on_int16_scale(self.sampling_rate, first, stop)
        return fit_length(samples, len(window))  # centred frames reach past the end


@lru_cache(128)  # `collate` asks again for what `load_item` has drawn
def _draw_windows(
    key: tuple[int, ...], frames: int, fold: int, rate: int, hop: int
) -> Mapping[str, range]:
    """Return the window of each field that an item's cut takes."""
    target, prompt = draw_cut(keyed_generator(*key, "cut"), frames, fold, rate // hop)
    samples = range(target.start * hop, target.stop * hop)
    return {"vqidx": target, "mel": target, "prompt": prompt, "audio": samples}


def _as_item(name: str, field: Field) -> LazyArray:
    """Return a record's field in the type and on the scale that an item has."""

    def fill_audio(out: np.ndarray, window: range) -> None:
        if field.dtype == np.int16:
            kernels.scale_samples(out, field.read(window), 1 / INT16_SCALE)
        else:
            field.write(out, window)
            out *= np.float32(1 / INT16_SCALE)

    fill = fill_audio if name == "audio" else field.write
    return LazyArray(field.shape, fill, dtype=np.int64 if name == "vqidx" else np.float32)
