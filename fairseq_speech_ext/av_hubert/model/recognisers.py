"""The fine-tuned models `av_hubert_ctc` and `av_hubert_seq2seq`."""

from __future__ import annotations

import copy
from typing import Any

import torch
import torch.nn.functional as F
from fairseq.data import Dictionary
from fairseq.models import FairseqEncoderDecoderModel, register_model
from fairseq.models.transformer import Embedding, TransformerConfig, TransformerDecoderBase
from torch import Tensor, nn

from ...api import citing_checkpoint, register_presets
from ...problems import ConfigError, DataError
from .config import AVHubertCtcConfig, AVHubertSeq2SeqConfig, DecoderConfig, FineTuningConfig
from .encoder import FineTunedEncoder
from .files import FileModel
from .pretraining import AVHubertModel, Source
from .recomputing import recompute_in_backward

_DEVICE_MARKER = "embed_positions._float_tensor"
_FORBIDDEN = -1e4


def _target_dictionary(task: Any) -> Dictionary:
    if task.target_dictionary is None:
        raise ConfigError(
            "a recogniser needs transcripts",
            fix="Set labels, fine_tuning=true, single_target=true and pad_audio=true on the task.",
        )
    return task.target_dictionary


def _encoder(config: FineTuningConfig, task: Any, classes: int | None = None) -> FineTunedEncoder:
    if config.w2v_path is None or config.w2v_args is not None:
        return FineTunedEncoder(config, task, classes)
    with citing_checkpoint(config.w2v_path, passthrough=(DataError,)):
        return FineTunedEncoder(config, task, classes)


@register_model("av_hubert_ctc", dataclass=AVHubertCtcConfig)
class AVHubertCtc(FileModel):
    """Gives logits as `encoder_out` [T, B, V]. The blank is <s>."""

    criteria = ("ctc",)

    def __init__(self, encoder: FineTunedEncoder) -> None:
        super().__init__()
        self.w2v_encoder = encoder
        self.w2v_args = encoder.w2v_args

    @classmethod
    def build_model(cls, cfg: Any, task: Any) -> AVHubertCtc:
        if task.cfg.is_s2s:
            raise ConfigError("CTC targets have no </s>", fix="Set is_s2s=false.")
        classes = len(_target_dictionary(task))
        config: Any = cls.config_class.resolve(cfg)
        return cls(_encoder(config, task, classes))

    @property
    def encoder(self) -> FineTunedEncoder:
        """The encoder without its last projection, which gives features and not logits."""
        view = copy.copy(self.w2v_encoder)
        view._modules = {**view._modules, "proj": nn.Identity()}
        return view

    def _pretrained_encoder(self) -> AVHubertModel:
        return self.w2v_encoder.w2v_model

    def forward(self, source: Source, padding_mask: Tensor | None = None) -> dict[str, Any]:
        return self.w2v_encoder(source, padding_mask)

    def get_logits(self, net_output: dict[str, Any]) -> Tensor:
        """Return the logits, with padded frames certain to be blank."""
        logits, padding = net_output["encoder_out"], net_output["padding_mask"]
        if padding is None:
            return logits
        blank = logits.new_full(logits.shape[-1:], float("-inf"))
        blank[0] = 0
        return torch.where(padding.T[..., None], blank, logits)

    def get_normalized_probs(
        self, net_output: dict[str, Any], log_probs: bool, sample: Any = None
    ) -> Tensor:
        logits = net_output["encoder_out"].float()
        scores = logits.log_softmax(-1)
        if self.training and self.w2v_encoder.cfg.blank_margin:
            scores = self._blank_at_the_ends(scores, net_output["padding_mask"])
        return scores if log_probs else scores.exp()

    def _blank_at_the_ends(self, log_probs: Tensor, padding: Tensor | None) -> Tensor:
        """Close the margins to all tokens but the blank. Each takes at most a quarter of its clip.

        A clip's edges are easy to find, so CTC learns to write there, far from the speech.
        """
        frames = torch.arange(len(log_probs), device=log_probs.device)[:, None]
        lengths = frames[-1] + 1 if padding is None else (~padding).sum(1)
        margins = (lengths // 4).clamp(max=self.w2v_encoder.cfg.blank_margin)
        is_outside = (frames < margins) | (frames >= lengths - margins)
        is_token = torch.arange(log_probs.shape[-1], device=log_probs.device) > 0
        return log_probs.masked_fill(is_outside[..., None] & is_token, _FORBIDDEN)


class Decoder(TransformerDecoderBase):
    """fairseq's decoder under the original's parameter names."""

    def __init__(self, cfg: DecoderConfig, dictionary: Dictionary, encoder_width: int) -> None:
        embedding = Embedding(len(dictionary), cfg.decoder_embed_dim, dictionary.pad())
        super().__init__(_transformer_config(cfg, encoder_width), dictionary, embedding)
        del self.version
        if hasattr(self.embed_positions, "_float_tensor"):
            self.embed_positions._float_tensor.zero_()  # fairseq leaves it uninitialised

    def build_output_projection(self, cfg: Any, dictionary: Dictionary, embedding: Any) -> None:
        if not self.share_input_output_embed:
            self.embed_out = nn.Parameter(torch.randn_like(embedding.weight) * self.embed_dim**-0.5)

    def output_layer(self, features: Tensor) -> Tensor:
        shared = self.share_input_output_embed
        return F.linear(features, self.embed_tokens.weight if shared else self.embed_out)

    def forward(
        self, prev_output_tokens: Tensor, encoder_out: dict[str, Any], **kwargs: Any
    ) -> Any:
        listed = {key: [] if value is None else [value] for key, value in encoder_out.items()}
        return super().forward(prev_output_tokens, listed, **kwargs)

    def upgrade_state_dict_named(self, state_dict: dict[str, Tensor], name: str) -> None:
        """Add or drop a meaningless buffer that only some versions of fairseq save."""
        state_dict.pop(f"{name}.{_DEVICE_MARKER}", None)
        if _DEVICE_MARKER in self.state_dict():
            state_dict[f"{name}.{_DEVICE_MARKER}"] = torch.zeros(1)


def _transformer_config(cfg: DecoderConfig, encoder_width: int) -> TransformerConfig:
    # Fresh parts, because fairseq's default ones are shared by all instances.
    defaults = TransformerConfig()
    decoder = type(defaults.decoder)(
        embed_dim=cfg.decoder_embed_dim,
        ffn_embed_dim=cfg.decoder_ffn_embed_dim,
        layers=cfg.decoder_layers,
        attention_heads=cfg.decoder_attention_heads,
        normalize_before=cfg.decoder_normalize_before,
        learned_pos=cfg.decoder_learned_pos,
        layerdrop=cfg.decoder_layerdrop,
    )
    return TransformerConfig(
        encoder=type(defaults.encoder)(embed_dim=encoder_width),
        decoder=decoder,
        activation_fn="relu",
        dropout=cfg.decoder_dropout,
        attention_dropout=cfg.decoder_attention_dropout,
        activation_dropout=cfg.decoder_activation_dropout,
        max_target_positions=cfg.max_target_positions,
        share_decoder_input_output_embed=cfg.share_decoder_input_output_embed,
        no_token_positional_embeddings=cfg.no_token_positional_embeddings,
        no_scale_embedding=cfg.no_scale_embedding,
    )


@register_model("av_hubert_seq2seq", dataclass=AVHubertSeq2SeqConfig)
class AVHubertSeq2Seq(FileModel, FairseqEncoderDecoderModel):
    """Gives (logits [B, U, V], the decoder's extras)."""

    criteria = ("label_smoothed_cross_entropy", "cross_entropy")

    def __init__(self, encoder: FineTunedEncoder, decoder: Decoder) -> None:
        super().__init__(encoder, decoder)
        self.w2v_args = encoder.w2v_args

    @classmethod
    def build_model(cls, cfg: Any, task: Any) -> AVHubertSeq2Seq:
        config: Any = cls.config_class.resolve(cfg)
        dictionary = _target_dictionary(task)
        encoder = _encoder(config, task)
        decoder = Decoder(config, dictionary, encoder.width)
        if config.checkpoint_activations:
            recompute_in_backward(*decoder.layers.children())
        return cls(encoder, decoder)

    def _pretrained_encoder(self) -> AVHubertModel:
        return self.encoder.w2v_model

    def forward(
        self,
        source: Source,
        padding_mask: Tensor | None = None,
        prev_output_tokens: Tensor | None = None,
    ) -> Any:
        if prev_output_tokens is None:
            raise ConfigError(
                "the batch has no prev_output_tokens", fix="Set is_s2s=true on the task."
            )
        return self.decoder(prev_output_tokens, self.encoder(source, padding_mask))


_SIZES = ("tiny", "base", "large")
register_presets(AVHubertCtc, *(f"av_hubert_ctc_{size}" for size in _SIZES))
register_presets(AVHubertSeq2Seq, *(f"av_hubert_seq2seq_{size}" for size in _SIZES))
