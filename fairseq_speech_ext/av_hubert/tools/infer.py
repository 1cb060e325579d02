"""The command `infer`: scores for a split, or the text, subtitles or features of one file."""

from __future__ import annotations

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import partial
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import Any, Optional

from ... import api
from ...api import ConfigError, DataError, flag
from ...formats.arrays.tensors import write_npy_rows
from ...formats.atomic import write_bytes, write_lines
from ...formats.subtitles import SUFFIXES
from ...formats.video.container import is_video
from ..config import CORRUPTIONS
from ..crops.face_models import FACE_MODELS_HELP
from ..crops.speaker import FACE_HELP
from ..decoding.search import Search
from ..model.files import FileModel, load_file_model
from ..model.scoring import BLEU_TOKENIZERS
from .conditions import INPUTS, Grid, plot_table
from .results import snr_table, wer_table
from .transcriber import Transcriber

logger = logging.getLogger(__name__)

_SEARCH_FLAGS = tuple(field.name for field in fields(Search))
_FILE_FLAGS = ("audio", "features", "layer", "times", "window_seconds")
_KEYS_FOR_A_FILE = ("allow_uncropped", "allow_new_modality", "skip_verify")


def _flag(default: Any, help: str, **keywords: Any) -> Any:
    """Declare an option that each unit states for itself, so that runs can share their units."""
    return flag(default, help, affects_work=False, **keywords)


@dataclass
class Infer(api.DeviceJob):
    """transcribe and score a split, or turn one clip into text, subtitles or features"""

    data: Path = _flag(api.REQUIRED, "a data folder, or one audio or video file", positional=True)
    overrides: list[str] = _flag([], "task config keys", positional=True, metavar="key=value")
    checkpoint: list[Path] = flag(api.REQUIRED, "ours or the original's; repeat it to average")
    beam: int = _flag(Search.beam, "beam width; 1 is greedy", minimum=1)
    lenpen: float = _flag(Search.lenpen, "for sequence-to-sequence: above 1 favours longer text")
    nbest: int = _flag(Search.nbest, "list this many hypotheses", minimum=1, metavar="N")
    lm: Optional[Path] = _flag(None, "a language model: ARPA, KenLM or plain text", metavar="FILE")
    lm_order: int = _flag(Search.lm_order, "of the n-gram model made from plain text")
    lm_weight: float = _flag(Search.lm_weight, "factor on the language model's log probability")
    word_score: float = _flag(Search.word_score, "with --lm: added for each word")
    mirror: bool = _flag(False, "for CTC: average with the output for the mirrored video")
    words: bool = _flag(False, "for CTC: give each word's start, end and confidence")

    out: Path = flag(None, "for a data folder: the folder of results; for a file: X.srt or X.vtt")
    split: str = _flag("valid", "the split to transcribe")
    snrs: list[float] = _flag([], "with noise_wav=DIR, a table of WER: --snrs=-5,0,5")
    noises: list[str] = _flag([], "with --snrs: rows for these kinds in noise_wav, or for all")
    modalities: list[str] = _flag([], "rows for each of audio,video,both", choices=tuple(INPUTS))
    corruptions: list[str] = _flag(
        [], f"rows for each of {','.join(CORRUPTIONS)}", choices=CORRUPTIONS
    )
    language: str = _flag("", "with en, normalising also unifies numbers and spellings")
    max_tokens: int = _flag(1000, "frames in a batch", minimum=1)
    bleu: bool = _flag(False, "report sacreBLEU as well as WER and CER")
    bleu_tokenizer: str = _flag("13a", "sacreBLEU's", choices=BLEU_TOKENIZERS)

    audio: Optional[Path] = flag(None, "for a video file: its sound; may be the video itself")
    crop_mouth: bool = flag(False, "the video file shows whole faces; crop the speaker's mouth")
    face: Optional[str] = flag(None, FACE_HELP, metavar="NAME")
    face_models: Optional[Path] = _flag(None, FACE_MODELS_HELP, metavar="DIR")
    features: Optional[str] = _flag(None, "write float32 [T, D] to this .npy file; print no text")
    layer: Optional[int] = flag(None, "of the features, from 0 (default: the encoder's output)")
    times: bool = flag(False, "print lines of start, end and text")
    window_seconds: Optional[float] = flag(
        None, "for a long file (default: the longest of training)"
    )

    name = "infer av_hubert_pretraining"
    example = "\n  fairseq-speech infer av_hubert_pretraining ".join(
        [
            f"fairseq-speech {name} data --checkpoint tuned.pt --out decoded modalities=video",
            "data --checkpoint tuned.pt --out decoded --snrs=-5,0,5 noise_wav=noise",
            "mouth.mp4 --audio speech.wav --checkpoint tuned.pt",
            "face.mp4 --crop-mouth --checkpoint ctc.pt --lm sentences.txt --out face.srt",
            "speech.wav --checkpoint base.pt --layer 9 --features speech.npy",
        ]
    )
    kind = api.OutputKind.RESULTS

    def run(self) -> None:
        if not self.data.exists():
            raise DataError("no such file or folder", path=self.data, fix="Correct the path.")
        job = _Split if self.data.is_dir() else _File
        job(**{field.name: getattr(self, field.name) for field in fields(self)}).run()

    def _search(self) -> Search:
        return Search(**{name: getattr(self, name) for name in _SEARCH_FLAGS})

    def _warn_of_lenpen(self, model: FileModel) -> None:
        if not hasattr(model, "decoder"):
            self.warn_of_unused("on CTC", "lenpen")


class _Split(Infer):
    """Decodes a split once, or once for each row of a table of WER."""

    unit_name = "part"
    publishes_units = False

    def check(self) -> None:
        self.refuse("for a data folder", *_FILE_FLAGS)
        self.refuse("for a data folder; see the step `crops`", "crop_mouth", "face", "face_models")
        if self.out is None:
            raise ConfigError("a data folder needs --out")
        if self.out.suffix.lower() in SUFFIXES:
            raise ConfigError("subtitles are for one file", fix="For a split's times, use --words.")
        if not self.snrs:
            self.refuse("without --snrs", "noises")
        if not self.bleu:
            self.warn_of_unused("without --bleu", "bleu_tokenizer")

    def run(self) -> None:
        api.DeviceJob.run(self)

    def plan(self) -> api.Plan:
        keys = api.parse_overrides(self.overrides)
        self._grid = Grid(*(getattr(self, name) for name in Grid._fields))
        self._transcriber = transcriber = Transcriber(
            self.checkpoint,
            self.data,
            self.split,
            keys,
            grid=self._grid,
            search=self._search(),
            word_times=self.words,
            max_tokens=self.max_tokens,
            bleu=self.bleu_tokenizer if self.bleu else None,
            language=self.language,
        )
        self._warn_of_lenpen(transcriber.decoder.model)
        if keys.get("item_transform") or keys.get("waveform_transform"):
            self.refuse("with a transform", "shard")
        if not (has_references := bool(transcriber.references)):
            for name in filter(partial(getattr, self), Grid._fields):
                cause = f"--{name} needs the transcripts of {self.split!r}"
                raise ConfigError(cause, fix="Set label_dir.")
            self.warn_of_unused("without references", "bleu", "language")
        files = (each.file_names(has_references=has_references) for each in transcriber.origins())
        writes, run = list(chain(*files)), transcriber.origin.id
        joining = [run, bool(find_spec("matplotlib"))]  # a plot is added once it can be drawn
        return api.Plan(list(transcriber.units()), writes=writes, scope=run, join_settings=joining)

    def work(self, unit: api.Unit, folder: Path) -> None:
        decoded = self._transcriber.decode(unit.item, self.device)
        write_lines(folder / "decoded.json", [json.dumps(decoded)])

    def join(self, done: Sequence[api.Done], folder: Path) -> str:
        parts = [json.loads((each.folder / "decoded.json").read_bytes()) for each in done]
        scores, origin = self._transcriber.write(parts, folder), self._transcriber.origin
        if not any(self._grid):
            summary = next((each.summary() for each in scores.values()), "no references")
            return f"{summary}; hypotheses are in {self.out / f'hypo-{origin.id}.json'}"
        origin.write(folder)
        write_lines(folder / (name := f"table-{origin.id}.tsv"), lines := wer_table(scores))
        if not (self.modalities or self.noises or self.corruptions):
            write_lines(folder / f"snr-{origin.id}.tsv", snr_table(scores, origin.checkpoint))
        try:
            picture = plot_table({row: each.normalized for row, each in scores.items()})
            write_bytes(folder / f"table-{origin.id}.png", picture)
        except ConfigError as error:  # the table is whole without matplotlib
            logger.warning("no plot: %s", error)
        return "\n".join([*lines, f"this table is in {self.out / name}"])


class _File(Infer):
    """Prints the text of one recording, or writes its subtitles or its features."""

    def check(self) -> None:
        self._keys = api.parse_overrides(pair for pair in self.overrides if "=" in pair)
        if others := [pair for pair in self.overrides if not pair.startswith(_KEYS_FOR_A_FILE)]:
            raise ConfigError(
                f"found {others[0]!r}, but one file takes its settings from the checkpoint",
                fix="Name a video's sound with --audio. For task keys, decode a data folder.",
            )
        self.refuse("for one file", *Grid._fields, "shard")
        for_a_split = "split", "max_tokens", "bleu", "bleu_tokenizer", "language"
        self.warn_of_unused("for one file", *for_a_split)
        if not is_video(self.data):
            self.refuse("for an audio file", "audio", "crop_mouth")
        if not self.crop_mouth:
            self.refuse("without --crop-mouth", "face", "face_models")
        forms = [self.features, self.out, self.times, self.words, self.nbest > 1]
        if sum(map(bool, forms)) > 1:
            fix = "Give one of --features, --out, --times, --words and --nbest."
            raise ConfigError("one file gives one kind of result", fix=fix)
        if self.features is None:
            self.refuse("without --features", "layer")
            if self.out is not None and self.out.suffix.lower() not in SUFFIXES:
                raise ConfigError(f"--out is {self.out}, but one file gives only .srt or .vtt")
        else:
            self.warn_of_unused("with --features", *_SEARCH_FLAGS)
            if Path(self.features).suffix != ".npy":
                raise ConfigError(f"--features is {self.features}, expected one that ends in .npy")
        self._file = Path(self.features) if self.features else self.out
        self.out = self._file and self._file.parent

    def run(self) -> None:
        if self._file:
            return api.DeviceJob.run(self)
        model, given = self._model(), {**self._recording(), **vars(self._search())}
        self._warn_of_lenpen(model)
        if self.words:
            for word in model.transcribe_words(**given):
                print(*word.cells(), sep="\t", flush=True)
        elif self.times:
            for part in model.transcribe_segments(**given):
                print(f"{part.start:.2f}\t{part.end:.2f}\t{part.text}", flush=True)
        elif self.nbest > 1:
            for transcript in model.transcribe(**given):
                print(*transcript.cells(), sep="\t")
        else:
            del given["nbest"]
            print(model.transcribe(**given))

    def plan(self) -> api.Plan:
        search = {} if self.features else {**vars(self._search()), "lm": bool(self.lm)}
        inputs = [self.data, *([self.lm] if self.lm and search else [])]
        unit = api.Unit(self._file.name, None, inputs, [self._keys, search])
        return api.Plan([unit], file=self._file)

    def work(self, unit: api.Unit, folder: Path) -> str:
        model, path = self._model(), folder / unit.name
        if not self.features:
            self._warn_of_lenpen(model)
            cues = model.write_subtitles(path, **self._recording(), **vars(self._search()))
            return f"{cues} subtitles"
        parts = model.embed_segments(**self._recording(), layer=self.layer)
        return str(list(write_npy_rows(path, (part.features.cpu().numpy() for part in parts))))

    def join(self, done: Sequence[api.Done], folder: Path) -> str:
        return f"wrote {done[0].result} to {self._file}"

    def _model(self) -> FileModel:
        return load_file_model(self.checkpoint, self._keys).to(self.device)

    def _recording(self) -> dict[str, Any]:
        """Return the keywords that name the recording in the model's calls."""
        video, audio = (self.data, self.audio) if is_video(self.data) else (None, self.data)
        faces = {"crop_mouth": self.face or self.crop_mouth, "face_models": self.face_models}
        return {"video": video, "audio": audio, "window_seconds": self.window_seconds, **faces}
