"""The job that writes a Kaldi data folder of mels, prompts and tokens from a corpus."""

from __future__ import annotations

import glob
import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

from ... import api
from ...formats.arrays.tensors import write_npy
from ...formats.atomic import write_bytes, write_lines
from ...formats.digests import find_copies
from ...formats.job_record import files_of_job
from ...formats.kaldi.table import KaldiTable
from ...formats.origin import ORIGIN_FILE, origin_bytes, read_origin
from ...pretrained.speech_encoder import DEFAULT_ENCODER, DEFAULT_LAYER
from ...problems import ConfigError, import_extra
from ..config import CODEBOOK_FILE, Vec2WavTaskConfig
from ..data.extractors import SETTINGS_FILE, Extractors
from ..data.provenance import STATISTICS_FILE, Provenance
from ..model.published import checkpoint_file
from .archives import SPLIT_FILES, SplitWriter, audio_of, copy_name, extract, write_statistics
from .trained import ExtractorOptions, read_vec2wav_checkpoint

logger = logging.getLogger(__name__)

_FOLDER_FILES = (CODEBOOK_FILE, STATISTICS_FILE, SETTINGS_FILE)


@dataclass
class Prepare(api.HoldOutOptions, ExtractorOptions, api.DeviceJob):
    """write a Kaldi folder of mels, prompts and tokens from a corpus

    Mel statistics and k-means centres come from the first split alone, or from `like`.
    """

    like: Optional[Path] = api.flag(
        None,
        "take the codebook, statistics and encoder of this data folder or checkpoint",
        affects_work=False,
    )
    clusters: int = api.flag(320, "k-means centres in each group", minimum=1, affects_work=False)
    seed: int = api.flag(1, "of the k-means", affects_work=False)

    name = "prepare vec2wav"
    publishes_units = False
    example = (
        "fairseq-speech prepare vec2wav corpus --out data\n"
        "  fairseq-speech prepare vec2wav more --out data --like data --split test"
    )

    @contextmanager
    def plan(self) -> Iterator[api.Plan]:
        with self.open_corpus() as corpus:
            splits = self.split_corpus(corpus)
            self._split_of = {each.name: split for split in splits for each in splits[split]}
            self._splits = list(splits)
            self._like = self._load_like(self.like) if self.like else None
            if self._like is None:
                self._load_extractors()
            units = [corpus.unit(each) for members in splits.values() for each in members]
            copies = [f"{s}/{copy_name(r)}" for s in splits for r in splits[s] if not r.is_file]
            plan = api.Plan(
                units,
                inputs=self._extractors.files,
                settings=self._extractors.settings,
                # The lists hold absolute paths.
                join_settings=[self.out.resolve(), self._like and self._like.origin.facts],
                writes=copies if self._other_splits() else [*copies, *_FOLDER_FILES],
                claims=[f"{glob.escape(split)}/{name}" for split in splits for name in SPLIT_FILES],
                scope=self.split or "",
            )
            yield corpus.extend(plan)

    def work(self, unit: api.Unit, folder: Path) -> None:
        extract(unit.item, self._extractors, folder)

    def join(self, done: Sequence[api.Done], folder: Path) -> str:
        if not self.allow_test_in_train:
            self._require_no_shared_audio(done)
        writers = {
            split: SplitWriter([each for each in done if self._split_of[each.unit.name] == split])
            for split in self._splits
        }
        made = self._provenance(writers[self._splits[0]])
        self._require_other_splits_fit(made)
        assert made.codebook is not None and made.statistics is not None
        for split, writer in writers.items():
            writer.write(folder / split, self.out.resolve() / split, made.codebook, made.statistics)
            write_bytes(folder / split / ORIGIN_FILE, origin_bytes(made.origin.facts))
        if not self._other_splits() or CODEBOOK_FILE in self._own_files():
            write_npy(folder / CODEBOOK_FILE, made.codebook)
            write_statistics(folder / STATISTICS_FILE, made.statistics)
            write_lines(folder / SETTINGS_FILE, [json.dumps(made.settings, indent=2)])
        counts = ", ".join(f"{len(writer)} in {split}" for split, writer in writers.items())
        return f"the utterances are in {self.out}: {counts}"

    def _load_extractors(self) -> None:
        if (others := self._other_splits()) and not self._own_files():
            fix = f"Add --like {self.out} to join it, or name another --out."
            raise ConfigError("has a codebook of its own", path=others[0], fix=fix)
        usual = {"encoder": DEFAULT_ENCODER, "layer": DEFAULT_LAYER}
        self._extractors = Extractors({**usual, **self.named_extractors({})}, self.device)
        if self.vq_wav2vec:
            self.warn_of_unused("with --vq-wav2vec", "clusters", "seed")
        else:
            import_extra("sklearn.cluster", "prepare")  # now, and not after hours of work

    def _load_like(self, path: Path) -> Provenance:
        """Return what made the features of a folder or checkpoint, and load those extractors."""
        self.warn_of_unused("with --like", "clusters", "seed")
        if checkpoint_file(path).is_dir():
            like, saved = _provenance_of_folder(path), {}
        else:
            saved = read_vec2wav_checkpoint(path, vq_wav2vec=self.vq_wav2vec)["task_state"]
            with api.citing_checkpoint(path):
                like = Provenance.of_state(saved, str(path))
        self._require_other_splits_fit(like)
        if like.statistics is None and self._other_splits():
            like = like._replace(statistics=_provenance_of_folder(self.out).statistics)
        self._extractors = like.extractors(self.named_extractors(saved), self.device)
        return like

    def _provenance(self, first: SplitWriter) -> Provenance:
        like, quantiser = self._like, self._extractors.quantiser
        codebook, statistics = (like.codebook, like.statistics) if like else (None, None)
        if codebook is None:
            codebook = quantiser.codebook if quantiser else first.fit(self.clusters, self.seed)
        if statistics is None:
            if like:
                logger.warning(
                    "%s holds no mel statistics, so this corpus gets its own. To fine-tune, give "
                    "--like the model's data folder if you have it.",
                    like.where,
                )
            statistics = first.mel_statistics()
        return Provenance("this run", codebook, statistics, self._extractors.settings)

    def _own_files(self) -> set[str]:
        return files_of_job(self.out, self.name, self.split or "")

    def _other_splits(self) -> list[Path]:
        """Return the folders of those splits in `out` that this run leaves alone."""
        own = {*self._splits, *(name.split("/")[0] for name in self._own_files())}
        folders = sorted(path.parent for path in self.out.glob("[!.]*/vqidx.scp"))
        return [folder for folder in folders if folder.name not in own]

    def _require_other_splits_fit(self, made: Provenance) -> None:
        if others := self._other_splits():
            fix = f"Use --like {self.out}, or move {others[0]} away, or name another --out."
            _provenance_of_folder(self.out).origin.require_same(made.origin, fix)

    def _require_no_shared_audio(self, done: Sequence[api.Done]) -> None:
        """Refuse a recording of another split. The corpus sees only splits that have a record."""
        lists = filter(Path.is_file, (folder / "wav.scp" for folder in self._other_splits()))
        split_of = {
            Path(table.value(row)): Path(table.path).parent
            for table in map(KaldiTable, lists)
            for row in range(len(table))
        }
        recordings = {audio_of(each): each.unit.item for each in done}
        for ours, theirs in find_copies(recordings, split_of):
            problem = f"is in the split {split_of[theirs]} already, as {theirs}"
            fix = "Give each split its own recordings, or add --allow-test-in-train."
            raise recordings[ours].cited(ConfigError(problem, fix=fix))


def _provenance_of_folder(path: Path) -> Provenance:
    """Return what made the features of a data folder, whose splits must agree on it."""
    found = Provenance.of_folder(Vec2WavTaskConfig.resolve({"data": path}))
    for record in sorted(path.glob(f"[!.]*/{ORIGIN_FILE}")):
        read_origin(record).require_same(found.origin, "Put the folder's own files back.")
    return found
