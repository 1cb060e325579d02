"""The command `infer`: scores for a split, or the text, subtitles or features of one file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Optional

from ... import api
from ...api import ConfigError, DataError, flag
from ...formats.arrays.tensors import write_npy_rows
from ...formats.atomic import write_lines
from ...formats.subtitles import SUFFIXES
from ...formats.video.container import is_video
from ..config import NOISE_KEYS
from ..crops.face_models import FACE_MODELS_HELP
from ..crops.speaker import FACE_HELP
from ..decoding.search import Search
from ..model.files import FileModel, load_file_model
from ..model.scoring import BLEU_TOKENIZERS
from .transcriber import Scores, Transcriber, snr_table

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
    """Decodes a split once, or with `snrs` once clean and once at each SNR with the same noise."""

    unit_name = "decoding"

    def check(self) -> None:
        self.refuse("for a data folder", *_FILE_FLAGS)
        self.refuse("for a data folder; see the step `crops`", "crop_mouth", "face", "face_models")
        if self.out is None:
            raise ConfigError("a data folder needs --out")
        if self.out.suffix.lower() in SUFFIXES:
            raise ConfigError("subtitles are for one file", fix="For a split's times, use --words.")
        if not self.bleu:
            self.warn_of_unused("without --bleu", "bleu_tokenizer")

    def run(self) -> None:
        api.DeviceJob.run(self)

    def plan(self) -> api.Plan:
        keys = api.parse_overrides(self.overrides)
        self._transcriber = transcriber = Transcriber(
            self.checkpoint,
            self.data,
            self.split,
            keys,
            search=self._search(),
            word_times=self.words,
            max_tokens=self.max_tokens,
            bleu=self.bleu_tokenizer if self.bleu else None,
        )
        self._warn_of_lenpen(transcriber.decoder.model)
        if keys.get("item_transform"):
            self.refuse("with item_transform", "shard")
        clean = {key: value for key, value in keys.items() if key not in NOISE_KEYS}
        self._conditions = {"": keys}
        if self.snrs:
            if "noise_snr" in keys or not transcriber.adds_noise:
                fix = "Give noise_wav=DIR and no noise_snr, and keep audio in modalities."
                raise ConfigError("--snrs needs audio, and noise to add to it", fix=fix)
            noisy = {f"{snr:g}": {**keys, "noise_snr": f"{snr:g}"} for snr in self.snrs}
            self._conditions = {"clean": clean, **noisy}
            self._table = transcriber.origin({**keys, "snrs": self.snrs})
        units = list(map(transcriber.unit, self._conditions.values()))
        if self.snrs and not transcriber.references:
            raise ConfigError(
                f"--snrs needs the transcripts of {self.split!r}", fix="Set label_dir."
            )
        if not transcriber.references:
            self.warn_of_unused("without references", "bleu")
        writes = [name for unit in units for name in transcriber.file_names(unit.name)]
        return api.Plan(units, writes=writes, scope=transcriber.origin(clean).id)

    def work(self, unit: api.Unit, folder: Path) -> Scores:
        return self._transcriber.transcribe(unit.item, folder, self.device)

    def join(self, done: Sequence[api.Done], folder: Path) -> str:
        scores = [Scores(*each.result) for each in done]
        if not self.snrs:
            return f"{scores[0].summary()}; hypotheses are in {self.out / scores[0].hypotheses}"
        lines = snr_table(dict(zip(self._conditions, scores)), self._table.checkpoint)
        write_lines(folder / (name := f"snr-{self._table.id}.tsv"), lines)
        self._table.write(folder)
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
        self.refuse("for one file", "snrs", "shard")
        self.warn_of_unused("for one file", "split", "max_tokens", "bleu", "bleu_tokenizer")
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
            print(model.transcribe(**given | {"nbest": None}))

    def plan(self) -> api.Plan:
        search = {} if self.features else {**vars(self._search()), "lm": bool(self.lm)}
        inputs = [self.data, *([self.lm] if search.get("lm") else [])]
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
