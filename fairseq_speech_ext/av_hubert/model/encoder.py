"""The pre-trained encoder inside a recogniser."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from typing import Any

import torch
from fairseq.models import MODEL_REGISTRY, FairseqEncoder
from torch import Tensor, nn

from ...api import as_dict, known_keys, read_checkpoint
from ...problems import ConfigError, DataError, nearest_hint
from .config import MASK_KEYS, FineTuningConfig
from .pretraining import AVHubertModel, LabelSet, Source, fit_audio_width

logger = logging.getLogger(__name__)

_REPLACED_KEYS = (
    "dropout",
    "attention_dropout",
    "activation_dropout",
    "dropout_input",
    "feature_grad_mult",
    "checkpoint_activations",
)
_PRETRAINING_HEAD = ("final_proj.", "target_glu.")


class HubertEncoderWrapper(FairseqEncoder):
    """A pre-trained model as a fairseq encoder.

    It gives `encoder_out` [T, B, D], and the padding mask [B, T] under both of its names.
    """

    _masks = False

    def __init__(self, w2v_model: AVHubertModel) -> None:
        super().__init__(None)
        self.w2v_model = w2v_model

    def forward(
        self, source: Source, padding_mask: Tensor | None = None, **_: Any
    ) -> dict[str, Any]:
        mask = self._masks and self.training
        x, padding = self.w2v_model.extract_finetune(source, padding_mask, mask=mask)
        x = x.transpose(0, 1)
        return {"encoder_out": x, "encoder_padding_mask": padding, "padding_mask": padding}

    def reorder_encoder_out(self, encoder_out: dict[str, Any], new_order: Tensor) -> dict[str, Any]:
        return {
            key: None if value is None else value.index_select(int(key == "encoder_out"), new_order)
            for key, value in encoder_out.items()
        }

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        # Recognition does not use these two, and only the file knows their shapes.
        for name in ("label_embs_concat",) + (() if self._masks else ("mask_emb",)):
            stored, own = state_dict.get(f"{prefix}w2v_model.{name}"), getattr(self.w2v_model, name)
            if stored is not None and stored.shape != own.shape:
                own.data = own.new_empty(stored.shape)
        super()._load_from_state_dict(state_dict, prefix, *args)


class FineTunedEncoder(HubertEncoderWrapper):
    """The encoder of a recogniser, with its freezing, dropout and any last projection.

    `w2v_args` is all that is needed to build it again without the pre-trained file.
    """

    def __init__(self, cfg: FineTuningConfig, task: Any, output_width: int | None = None) -> None:
        w2v_args, weights = _find_pretraining(cfg, task)
        super().__init__(_build_encoder(cfg, task, w2v_args))
        self.cfg, self.w2v_args, self._masks = cfg, w2v_args, cfg.apply_mask
        self.num_updates = 0
        self.width = self.w2v_model.cfg.encoder_embed_dim
        self.final_dropout = nn.Dropout(cfg.final_dropout)
        self.proj: nn.Module = nn.Identity()
        if weights is not None and not cfg.no_pretrained_weights:
            self._load_pretrained(weights)
        if output_width is not None:
            self.proj = nn.Linear(self.width, output_width)
            nn.init.xavier_uniform_(self.proj.weight)
            nn.init.zeros_(self.proj.bias)

    def set_num_updates(self, num_updates: int) -> None:
        self.num_updates = num_updates

    def forward(
        self, source: Source, padding_mask: Tensor | None = None, **_: Any
    ) -> dict[str, Any]:
        learns = self.num_updates >= self.cfg.freeze_finetune_updates
        with torch.set_grad_enabled(torch.is_grad_enabled() and learns):
            output = super().forward(source, padding_mask)
        return {**output, "encoder_out": self.proj(self.final_dropout(output["encoder_out"]))}

    def max_positions(self) -> None:
        return None

    def _load_pretrained(self, weights: Mapping[str, Tensor]) -> None:
        kept = {
            f"w2v_model.{name}": value
            for name, value in weights.items()
            if not name.startswith(_PRETRAINING_HEAD)
        }
        try:
            self.load_state_dict(kept, strict=True)
        except RuntimeError as error:
            raise DataError(
                f"its weights do not fit its config: {error}", path=self.cfg.w2v_path
            ) from error


def _find_pretraining(
    cfg: FineTuningConfig, task: Any
) -> tuple[dict[str, Any], Mapping[str, Tensor] | None]:
    """Return the encoder's config, and its weights if they are to come from `w2v_path`."""
    weights = None
    if cfg.w2v_args is not None:
        saved = cfg.w2v_args
    elif cfg.w2v_path is not None:
        state = read_checkpoint(cfg.w2v_path)
        saved, weights = state["cfg"], state["model"]
    else:
        logger.warning("no w2v_path: training a new %s encoder from scratch", cfg.encoder_arch)
        saved = {}
    if cfg.w2v_args is None and (weights is None or cfg.no_pretrained_weights):
        # Both keys protect pre-trained weights. Here they would keep random ones.
        logger.info("the encoder is new, so all of it learns from the first update")
        cfg.feature_grad_mult, cfg.freeze_finetune_updates = cfg.feature_grad_mult or 1.0, 0
    model = {"_name": cfg.encoder_arch, **as_dict(saved.get("model") or {})}
    pretraining_task = as_dict(saved.get("task") or {"normalize": task.cfg.normalize})
    return {"model": model, "task": pretraining_task}, weights


def _build_encoder(cfg: FineTuningConfig, task: Any, w2v_args: dict[str, Any]) -> AVHubertModel:
    encoders = {name: cls for name, cls in MODEL_REGISTRY.items() if issubclass(cls, AVHubertModel)}
    name = w2v_args["model"]["_name"]
    if name not in encoders:
        raise ConfigError(
            f"{name!r} is not a pre-trained AV-HuBERT encoder",
            path=cfg.w2v_path,
            fix="To go on from a fine-tuned model, use --finetune-from-model."
            if cfg.w2v_path
            else nearest_hint(name, encoders),
        )
    normalized = w2v_args["task"].get("normalize", False)
    if normalized != task.cfg.normalize:
        raise ConfigError(
            f"the encoder was pre-trained with normalize={normalized}, but the task has "
            f"normalize={task.cfg.normalize}",
            fix="Make them equal.",
        )
    config_class: Any = encoders[name].config_class
    config = config_class.resolve(known_keys(config_class, w2v_args["model"]))
    fit_audio_width(config, task.cfg)
    # Every key is stored, so that a later change to a preset cannot alter a saved model.
    w2v_args["model"] = {**as_dict(config), "_name": name}

    for key in _REPLACED_KEYS + (MASK_KEYS if cfg.apply_mask else ()):
        setattr(config, key, getattr(cfg, key))
    config.encoder_layerdrop = cfg.layerdrop
    if cfg.attention_window is not None:
        config.attention_window = cfg.attention_window
    config.mask_prob_audio = config.mask_prob_image = cfg.mask_prob
    config.mask_length_audio = config.mask_length_image = cfg.mask_length
    config.check()
    encoder = encoders[name](config, [LabelSet(size=1, per_frame=1.0)])
    encoder.remove_pretraining_modules()
    return encoder
