"""Utterances from Kaldi scp files, for training."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import numpy as np

from ...data.collation import pad_batch
from ...data.dataset import Batch
from ...data.draws import keyed_generator
from ...data.items import Item, LazyArray, lazy_values, read_steps
from ...data.packs import PackSpec, file_digest
from ...dsp.filterbank import fit_length
from ...formats.arrays.pack_shard import Record
from ...formats.arrays.stored import StoredArray
from ...formats.audio.clips import INT16_SCALE, OpenAudio
from ...formats.kaldi.scp import parse_location
from ...formats.kaldi.wav_scp import WavScp
from ...kernels import kernels
from ...problems import Problems
from ...training import fairseq_patches
from ..config import TABLE_KEYS, Vec2WavTaskConfig
from .cuts import MIN_FRAMES, Cut, draw_cut, first_sample
from .features import FeatureScp, Unread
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
            base=fairseq_patches.launch_directory(),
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
        # Of tokens, prompt and audio, for each mel.
        self._table_rows = np.column_stack([each.astype(np.int32) for each in rows])
        kept = self._select(lengths, (lengths < 0) | (self._table_rows < 0).any(axis=1))
        self._keys, self.sizes = self.mels.keys, lengths[kept]

    def seconds(self, batch: Batch) -> float:
        return self.padding(batch)[0] * self.config.hop_size / self.sampling_rate

    def padding(self, batch: Batch) -> tuple[int, int]:
        return int(batch["net_input"]["lengths"].sum()), batch["mel"].shape[:2].numel()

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
        tokens, prompt, utterance = self._table_rows[row].tolist()
        entries = {
            "mel": (self.mels, row),
            "vqidx": (self.tokens, tokens),
            "prompt": (self.prompts, prompt),
            "audio": (self.audio.recordings, self.audio.recording_rows[utterance]),
        }
        found = {role: parse_location(scp.value(n), scp.base) for role, (scp, n) in entries.items()}
        return {role: place.path for role, place in found.items() if not place.is_command}

    @contextmanager
    def read_record(self, row: int) -> Iterator[dict[str, Any]]:
        """The utterance, cut to the frames that all four have. Audio is on the int16 scale."""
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
                yield {
                    "vqidx": self.tokens.lazy(token_row, tokens, frames),
                    "mel": self.mels.lazy(row, mel, frames),
                    "prompt": self.prompts.unread(prompt_row, prompt, frames // self.fold),
                    "audio": LazyArray.reading((frames * self.config.hop_size,), read_audio),
                }

    def load_item(self, index: int) -> Item:
        """From files, the cut is read now, because `collate` takes no more.

        A plain prompt waits for `collate`, unless a bad one must be found now, to be skipped.
        """
        item = Item(sampling_rate=self.sampling_rate)
        with self.open_record(index) as record:
            if isinstance(record["mel"], StoredArray):
                item.update({field: _as_item(field, record[field]) for field in _FIELDS})
                return item
            cut = self._draw_cut(self.draw_key(index), len(record["mel"]))
            whole = cache(partial(self.record, index))
            for field, steps in self._windows(cut).items():
                values = record[field]
                if self.problems.skips or not isinstance(values, Unread):
                    values = _prefetched(field, values, steps, whole)
                item[field] = _as_item(field, values)
        return item

    def collate(self, items: Sequence[dict[str, Any]]) -> Batch:
        mels = lazy_values(items, "mel")
        cuts = [self._draw_cut(item["draw_key"], len(mel)) for item, mel in zip(items, mels)]
        targets, prompts = zip(*cuts)
        samples = [self._windows(cut)["audio"] for cut in cuts]
        return {
            "net_input": self._net_input(items, targets, prompts),
            "mel": pad_batch(mels, windows=targets),
            "audio": pad_batch(lazy_values(items, "audio"), windows=samples),
        }

    def check_lengths(self, row: int, tokens: int, prompt: int, mel: int, samples: int) -> None:
        """What loading would say of an utterance with these lengths."""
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

    def _draw_cut(self, key: Sequence[int], frames: int) -> Cut:
        second = self.config.sampling_rate // self.config.hop_size
        return draw_cut(keyed_generator(*key, "cut"), frames, self.fold, second)

    def _windows(self, cut: Cut) -> dict[str, range]:
        (target, prompt), hop = cut, self.config.hop_size
        samples = range(target.start * hop, target.stop * hop)
        return {"vqidx": target, "mel": target, "prompt": prompt, "audio": samples}

    def _common_length(self, row: int, mel: int, tokens: int, prompt: int) -> int:
        lengths, tolerance = (mel, tokens, self.fold * prompt), self.config.length_tolerance
        listed = self.index["lengths"][row]
        if max(lengths) - min(lengths) > tolerance or min(lengths) < min(
            4 * self.fold, self._shortest
        ):
            raise self.mels.error(
                row,
                f"has {mel} mel frames, {tokens} token frames and {self.fold} x {prompt} prompt "
                f"frames, expected the same within length_tolerance={tolerance}",
                "Extract all three from the same audio, and check prompt_fold_by_2.",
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

    def _read_audio(self, audio: OpenAudio, start: int, steps: range) -> np.ndarray:
        first, stop = start + steps.start, start + steps.stop
        samples = audio.read_on_int16_scale(self.sampling_rate, first, stop)
        return fit_length(samples, len(steps))  # centred frames reach past the end


def _prefetched(field: str, stored: Any, window: range, whole: Callable[[], Record]) -> LazyArray:
    """`window` is read now; any other steps cost another read."""
    narrow = stored.read if isinstance(stored, LazyArray) else None  # 16-bit audio stays int16
    held = narrow(window) if narrow else read_steps(stored, window)

    def read(steps: range) -> np.ndarray:
        return held if steps == window else read_steps(whole()[field], steps)

    return LazyArray.reading(stored.shape, read, dtype=held.dtype)


def _as_item(field: str, values: LazyArray | StoredArray) -> LazyArray:
    """A record's field in the type and on the scale that an item has."""

    def write_audio(out: np.ndarray, steps: range) -> None:
        if values.dtype == np.int16:
            kernels.scale_samples(out, read_steps(values, steps), 1 / INT16_SCALE)
        else:
            values.write(out, steps)
            out *= np.float32(1 / INT16_SCALE)

    write = write_audio if field == "audio" else values.write
    return LazyArray(values.shape, write, dtype=np.int64 if field == "vqidx" else np.float32)
