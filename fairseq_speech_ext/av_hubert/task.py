"""The task `av_hubert_pretraining`, which serves fine-tuning and decoding too."""

from __future__ import annotations

import dataclasses
import logging
import os
from collections.abc import Mapping, Sequence
from itertools import chain, repeat
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from fairseq.data import Dictionary
from fairseq.tasks import register_task
from omegaconf import DictConfig, OmegaConf, open_dict

from ..api import (
    Batch,
    SpeechTask,
    as_dict,
    citing_checkpoint,
    known_keys,
    read_checkpoint,
    warn_of_unused,
)
from ..formats.origin import Origin
from ..problems import ConfigError, DataError, nearest_hint
from .config import (
    CORRUPTION_KEYS,
    LENGTH_KEYS,
    NOISE_KEYS,
    TASK_NAME,
    TRANSCRIPT_RATE,
    VIDEO_FPS,
    AVHubertTaskConfig,
    decoding_config,
    require_trained_modalities,
)
from .data.dataset import AVHubertDataset
from .data.label_origin import CENTROIDS_FIX, label_origins
from .data.vocabulary import Vocabulary, read_symbols, read_tokenizer
from .decoding.ctc import CtcDecoder, CtcGenerator
from .decoding.search import Search
from .decoding.seq2seq import LENGTH_LIMIT, BeamSearch
from .decoding.spelling import as_words
from .model import scoring
from .model.config import warn_of_unused_model_keys
from .model.files import FileModel
from .model.pretraining import AVHubertModel
from .model.published import fairseq_tokenizer, stored_vocabularies
from .tools.checks import AVHubertInspector
from .tools.commands import COMMANDS
from .tools.pictures import AVHubertPictures

logger = logging.getLogger(__name__)

_PREPARE = "Name a data folder, as `fairseq-speech prepare av_hubert_pretraining manifests` writes."


@register_task(TASK_NAME, dataclass=AVHubertTaskConfig)
class AVHubertTask(SpeechTask):
    inspector = AVHubertInspector
    pictures = AVHubertPictures
    commands = COMMANDS
    origin_fix = CENTROIDS_FIX
    cfg: AVHubertTaskConfig

    def __init__(self, cfg: Any) -> None:
        super().__init__(cfg)
        self._vocabularies: list[Vocabulary] | None = None
        self._has_model = self.labels_are_optional = False
        if self.saved_task and self._trained_config().labels == self.cfg.labels:
            self.load_state_dict(self.saved_task.state)  # scripts set up a second task from it
        if checkpoint := self.checkpoint_to_generate_from:
            state = read_checkpoint(checkpoint)
            defaults = as_dict(AVHubertTaskConfig())
            given = {key: value for key, value in as_dict(cfg).items() if value != defaults[key]}
            for key in AVHubertTaskConfig.TRUSTED_KEYS:
                given.pop(key, None)  # decoding applies no transform
            self.cfg = AVHubertTaskConfig.resolve(decoding_config(state["cfg"]["task"], given))
            with citing_checkpoint(checkpoint):
                self.load_state_dict(state.get("task_state") or {})
            self.labels_are_optional = True
            warn_of_unused(self.cfg.unused_keys(training=False), given)
        elif self.run_config is not None:
            warn_of_unused(self.cfg.unused_keys(training=True), self.cfg.changed_keys())
            if not cfg.stack_order_audio:
                if earlier := self.checkpoint_to_continue:
                    trained = read_checkpoint(earlier, training=True)["cfg"]["task"]
                    order = trained.get("stack_order_audio")
                    self.cfg.stack_order_audio = order or self.cfg.stack_order_audio
                # Saved with the run, so that it holds for any modalities that are decoded.
                with open_dict(self.run_config.task):
                    self.run_config.task.stack_order_audio = self.cfg.stack_order_audio

    def _trained_config(self) -> AVHubertTaskConfig:
        assert self.saved_task is not None
        return AVHubertTaskConfig.resolve(self.saved_task.keys, ignore_unknown=True)

    def _for_decoding(self, config: AVHubertTaskConfig) -> AVHubertTaskConfig:
        """Drop the length limits, noise and corruption of training, unless a script set them."""
        trained, given = self._trained_config(), config.resolve(config, ignore_unknown=True)
        require_trained_modalities(given.modalities, trained.modalities, given.allow_new_modality)
        kept = {key for key, value in vars(trained).items() if getattr(config, key) == value}
        reset = [key for key in LENGTH_KEYS if key in kept]
        if kept.issuperset(NOISE_KEYS) and trained.noise_prob:
            logger.warning("decoding without the noise of training; for noise, set noise_snr")
            reset += NOISE_KEYS
        if kept.issuperset(CORRUPTION_KEYS):
            reset += CORRUPTION_KEYS
        usual = AVHubertTaskConfig()
        return dataclasses.replace(config, **{key: getattr(usual, key) for key in reset})

    @classmethod
    def add_args(cls, parser: Any) -> None:
        super().add_args(parser)
        parser.set_defaults(scoring="wer", **LENGTH_LIMIT)

    @property
    def vocabularies(self) -> list[Vocabulary]:
        """The vocabulary of each label file, from a loaded checkpoint or else from disk."""
        if self._vocabularies is None:
            cfg = self.cfg
            tokenizer = None
            if cfg.is_s2s and cfg.labels and (cfg.tokenizer_bpe_name or cfg.tokenizer_bpe_model):
                if cfg.tokenizer_bpe_model is None:
                    raise ConfigError("tokenizer_bpe_name is set, but tokenizer_bpe_model is not")
                tokenizer = read_tokenizer(cfg.tokenizer_bpe_model)
            self._vocabularies = [
                Vocabulary(
                    read_symbols(os.path.join(cfg.label_folder, f"dict.{name}.txt")),
                    None if position else tokenizer,
                    name,
                )
                for position, name in enumerate(cfg.labels)
            ]
        return self._vocabularies

    @property
    def dictionaries(self) -> list[Dictionary]:
        return [vocabulary.dictionary for vocabulary in self.vocabularies]

    @property
    def target_dictionary(self) -> Dictionary | None:
        recognises = self.cfg.fine_tuning or self.cfg.single_target
        return self.dictionaries[0] if recognises and self.vocabularies else None

    @property
    def s2s_tokenizer(self) -> Any:
        """fairseq's `SentencepieceBPE`, or None if the labels are not subwords."""
        model = self.vocabularies[0].tokenizer if self.vocabularies else None
        return fairseq_tokenizer(model) if model else None

    def load_dataset(
        self, split: str, combine: bool = False, task_cfg: Any = None, **kwargs: Any
    ) -> None:
        """Load a split. A script may have assigned to `cfg`, in any form that YAML may have."""
        assigned = wanted = self.cfg
        # A script that decodes sets up a second task. fairseq-validate keeps the first.
        if task_cfg is not None and self.saved_task and not self._has_model:
            wanted = self._for_decoding(assigned)
        self.cfg = type(assigned).resolve(wanted, ignore_unknown=True)
        try:
            super().load_dataset(split, combine, task_cfg, **kwargs)
        finally:
            self.cfg = assigned

    def build_dataset(self, split: str, *, training: bool) -> AVHubertDataset:
        cfg = self.cfg
        if not os.path.lexists(manifest := os.path.join(cfg.data, f"{split}.tsv")):
            splits = self.find_splits()
            raise DataError(
                "cannot be read (No such file or directory)",
                path=manifest,
                fix=nearest_hint(split, splits) if splits else _PREPARE,
            )
        if self.labels_are_optional and cfg.labels:
            path = os.path.join(cfg.label_folder, f"{split}.{cfg.labels[0]}")
            if not os.path.exists(path):
                logger.warning("%s does not exist: decoding without references", path)
                cfg = dataclasses.replace(cfg, labels=[])
        cfg.check_for_loading()  # before a missing dictionary hides a wrong setting
        return AVHubertDataset(
            cfg, split, self.vocabularies, training=training, problems=self.problems
        )

    def origins_of(self, split: str) -> list[Origin]:
        return list(label_origins(self.cfg, split))

    def require_folder_fits(self, cfg: Any) -> None:
        """Raise unless another folder has our centroids, and our dictionary or none."""
        self.require_origins(*label_origins(self.cfg), *label_origins(cfg))
        for name, ours in zip(cfg.labels, self.vocabularies):
            path = os.path.join(cfg.label_folder, f"dict.{name}.txt")
            if os.path.exists(path) and read_symbols(path) != ours.symbols:
                raise DataError(
                    f"differs from the dictionary of {self.cfg.label_folder}, which the model uses",
                    path=path,
                    fix="Give both folders one dictionary, with the symbols of both.",
                )
        are_frames = any(rate != TRANSCRIPT_RATE for rate in cfg.label_rates)
        are_recorded = all(list(label_origins(each)) for each in (self.cfg, cfg))
        if are_frames and not (are_recorded or cfg.allow_unknown_centroids):
            raise DataError(
                f"cannot tell whether one k-means labelled {self.cfg.data} and {cfg.data}, because "
                "they have not both saved their centroids",
                fix=f"{CENTROIDS_FIX} If you know that one did, set allow_unknown_centroids=true.",
            )

    def find_splits(self) -> list[str]:
        tables = {path.stem for path in Path(self.cfg.data).glob("[!.]*.tsv")}
        return sorted(tables - {"transcripts", "words"})  # those belong to a corpus

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        from_checkpoint = from_checkpoint or self.is_nested
        if from_checkpoint and self._vocabularies is None and self.run_config is None:
            self._do_without_stored_vocabularies()
        model = super().build_model(cfg, from_checkpoint)
        if isinstance(model, FileModel) and not from_checkpoint:
            warn_of_unused_model_keys(model.config_class.resolve(cfg, ignore_unknown=True))
        self._has_model = True
        applies_mask = getattr(cfg, "apply_mask", False)
        for part in model.modules():
            if isinstance(part, FileModel):
                recognises = part is model and self.target_dictionary is not None
                part.task_config, part.awaits_checkpoint = self.cfg, from_checkpoint
                part.vocabulary = self.vocabularies[0] if recognises else None
            masks = part is model or applies_mask
            if isinstance(part, AVHubertModel) and masks and not from_checkpoint:
                part.cfg.check_masking()  # now, and not in the first update
        if not from_checkpoint and (earlier := self.checkpoint_to_continue):
            self._require_vocabularies_of(earlier)
        if hasattr(model, "w2v_args") and isinstance(cfg, DictConfig):
            starts = not from_checkpoint and self.run_config and not self.checkpoint_to_continue
            if starts and cfg.get("w2v_args") and cfg.get("w2v_path"):
                raise ConfigError(
                    "w2v_args is set, so training would not read the weights in w2v_path",
                    fix="Keep one of the two.",
                )
            # The model saw a copy. This node is the one that the trainer saves.
            derived = self.derived_model_keys({"w2v_args": model.w2v_args}, vars(self.cfg))
            with open_dict(cfg):
                cfg.w2v_args = OmegaConf.create(derived["w2v_args"])
                if not from_checkpoint:
                    cfg.data, cfg.normalize = derived["data"], derived["normalize"]
        return model

    @classmethod
    def derived_model_keys(cls, model: Mapping[str, Any], task: Mapping[str, Any]) -> Any:
        """Return a recogniser's `data` and `normalize`, and `w2v_args` that fairseq can set up."""
        shared = {key: task[key] for key in ("data", "normalize") if "w2v_args" in model}
        if not isinstance(encoder := model.get("w2v_args"), Mapping):
            return shared
        # An encoder that was trained from scratch has no pre-training task of its own.
        usual = {"_name": TASK_NAME, "labels": ["km"], "label_rate": VIDEO_FPS, **shared}
        usual.update(sample_rate=VIDEO_FPS, stack_order_audio=task["stack_order_audio"])
        saved = known_keys(AVHubertTaskConfig, encoder.get("task") or {})
        return {**shared, "w2v_args": {**encoder, "task": {**usual, **saved}}}

    def build_generator(self, models: Sequence[Any], args: Any, **kwargs: Any) -> Any:
        if hasattr(models[0], "decoder"):
            settings = SimpleNamespace(**as_dict(args))
            if bool(getattr(settings, "lm_path", None)) != bool(getattr(settings, "lm_weight", 0)):
                raise ConfigError("--lm-path and --lm-weight have no effect without each other")
            return super().build_generator(
                models, settings, **{**kwargs, "seq_gen_cls": BeamSearch}
            )
        if self.target_dictionary is None:
            raise ConfigError("a pre-trained model cannot transcribe", fix="Fine-tune it first.")
        flags = as_dict(args or {})
        if isinstance(args, DictConfig) and (unused := CtcGenerator.unused_flags(flags)):
            logger.warning("no effect on CTC: %s", ", ".join(unused))
        search = Search(beam=flags.get("beam", 1), nbest=flags.get("nbest", 1))
        return CtcGenerator(CtcDecoder(models[0], self.vocabularies[0], search))

    def build_bpe(self, args: Any) -> Any:
        """Let fairseq-generate print and score words, unless the user chose how to join tokens."""
        chosen = self.run_config is not None and self.run_config.common_eval.post_process
        return super().build_bpe(args) or (None if chosen else self.vocabularies[0])

    def transcribe(self, generator: Any, models: Sequence[Any], sample: Batch) -> list[str]:
        hypotheses = self.inference_step(generator, models, sample)
        return [as_words(self.vocabularies[0], ranked[0]["tokens"]) for ranked in hypotheses]

    def score_batch(
        self, sample: Batch, model: Any, criterion: Any
    ) -> tuple[Any, int, dict[str, Any]]:
        loss, sample_size, log = super().score_batch(sample, model, criterion)
        if self.cfg.single_target:
            greedy = {"beam": 1, "max_len_a": 1, "max_len_b": 1}
            hypotheses = self.transcribe(self.build_generator([model], greedy), [model], sample)
            references = [
                as_words(self.vocabularies[0], target, escape_unk=True)
                for target in sample["target"]
            ]
            scoring.log_word_errors(log, references, hypotheses)
        return loss, sample_size, log

    def reduce_metrics(self, logging_outputs: list[dict[str, Any]], criterion: Any) -> None:
        super().reduce_metrics(logging_outputs, criterion)
        scoring.reduce_word_errors(logging_outputs)

    def state_dict(self) -> dict[str, Any]:
        stored = [{"symbols": v.symbols, "tokenizer": v.tokenizer} for v in self.vocabularies]
        return {**super().state_dict(), "vocabularies": stored}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        if stored := stored_vocabularies(state_dict):
            labels = chain(self.cfg.labels, repeat("wrd"))
            self._vocabularies = [
                Vocabulary(each.symbols, each.tokenizer, label)
                for each, label in zip(stored, labels)
            ]

    def _do_without_stored_vocabularies(self) -> None:
        """Build without dictionaries. Only under fairseq's loader is the saved `label_dir` read."""
        paths = [os.path.join(self.cfg.label_folder, f"dict.{n}.txt") for n in self.cfg.labels]
        if self.saved_task and all(map(os.path.exists, paths)):
            return
        if self.cfg.single_target:
            raise DataError("holds no dictionary", fix="Use a file that has its task_state.")
        self._vocabularies = [Vocabulary([]) for _ in self.cfg.labels]

    def _require_vocabularies_of(self, checkpoint: str) -> None:
        with citing_checkpoint(checkpoint):
            stored = stored_vocabularies(read_checkpoint(checkpoint).get("task_state") or {})
        for name, then, now in zip(self.cfg.labels, stored, self.vocabularies):
            if then.symbols != now.symbols:
                raise DataError(
                    f"differs from the dictionary that {checkpoint} was trained with",
                    path=os.path.join(self.cfg.label_folder, f"dict.{name}.txt"),
                    fix="Put the earlier dictionary back, or train into a new folder.",
                )
