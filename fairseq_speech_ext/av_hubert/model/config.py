"""The configs of the three models, with the original's names and defaults."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Optional

from ...api import SpeechConfig, absolute_path, list_of, option, warn_of_unused
from ...formats.settings import parse_yaml
from ...problems import ConfigError
from ..config import NO_EFFECT, retired_keys

_RECOMPUTE = "save memory in training: compute activations again in the backward pass"
_WINDOW = "frames on each side that a frame attends to in a layer; 0 is all"
_SPAN_LENGTHS = ("static", "uniform", "normal", "poisson")


def _share(default: float, help: str) -> Any:
    return option(default, help, minimum=0, maximum=1)


def _parse_mapping(value: Any) -> Optional[dict[str, Any]]:
    mapping = parse_yaml(value) if isinstance(value, str) else value
    return None if mapping is None else dict(mapping)


@dataclass
class MaskConfig(SpeechConfig):
    mask_selection: str = option(
        "static", "how the lengths of masked spans are drawn", choices=_SPAN_LENGTHS
    )
    mask_other: float = option(
        0.0, "least span length for the selection uniform, or deviation for normal", minimum=0
    )
    mask_per_item: bool = option(False, "do not thin all items to the batch's least masked count")
    no_mask_overlap: bool = option(
        False, "keep masked spans apart; not supported, so it must stay false"
    )
    mask_min_space: int = option(1, NO_EFFECT)
    mask_channel_prob: float = _share(0.0, "share of channels zeroed, under feature masking")
    mask_channel_length: int = option(10, "channels in a masked span", minimum=1)
    mask_channel_selection: str = option(
        "static", "how the lengths of masked channel spans are drawn", choices=_SPAN_LENGTHS
    )
    mask_channel_other: float = option(
        0.0, "least channel span for the selection uniform, or deviation for normal", minimum=0
    )
    no_mask_channel_overlap: bool = option(
        False, "keep channel spans apart; not supported, so it must stay false"
    )
    mask_channel_min_space: int = option(1, NO_EFFECT)


MASK_KEYS = tuple(field.name for field in dataclasses.fields(MaskConfig) if field.name != "_name")


@dataclass
class DecoderConfig(SpeechConfig):
    decoder_layers: int = option(6, "number of decoder layers", minimum=1)
    decoder_embed_dim: int = option(768, "decoder width", minimum=1)
    decoder_ffn_embed_dim: int = option(
        3072, "width of the decoder's feed-forward layers", minimum=1
    )
    decoder_attention_heads: int = option(4, "attention heads of the decoder", minimum=1)
    decoder_normalize_before: bool = option(
        False, "normalise before each decoder sub-layer, not after"
    )
    decoder_learned_pos: bool = option(False, "learn positions instead of using sinusoids")
    no_token_positional_embeddings: bool = option(False, "give the decoder no positions")
    no_scale_embedding: bool = option(True, "do not multiply embeddings by the root of the width")
    share_decoder_input_output_embed: bool = option(False, "tie input and output embeddings")
    max_target_positions: int = option(
        2048, "longest target, in tokens", minimum=2, maximum=100_000
    )
    decoder_dropout: float = _share(0.0, "dropout in the decoder")
    decoder_attention_dropout: float = _share(0.0, "dropout on the decoder's attention weights")
    decoder_activation_dropout: float = _share(
        0.0, "dropout inside the decoder's feed-forward layers"
    )
    decoder_layerdrop: float = _share(0.0, "chance of skipping a decoder layer")


@dataclass
class AVHubertConfig(DecoderConfig, MaskConfig):
    """The decoder keys are accepted for the original's configs, and have no effect here."""

    label_rate: Any = option(
        None,
        "labels per second; if set, it must equal the task's",
        parse=list_of(float),
        flag=False,
    )
    audio_feat_dim: int = option(-1, "width of an audio frame; -1 takes it from the task")
    resnet_width: int = option(64, "channels of the video trunk's first stage", minimum=1)
    resnet_input_pool: int = option(1, "shrink video frames by this factor first", minimum=1)
    resnet_relu_type: str = option(
        "prelu", "activation of the video trunk", choices=["prelu", "relu"]
    )
    resnet_weights: Optional[str] = option(
        None, "a file for the video trunk; not supported, so it must stay unset"
    )
    sub_encoder_layers: int = option(0, "transformer layers on each modality alone", minimum=0)
    modality_fuse: str = option("concat", "how modalities are joined", choices=["concat", "add"])
    encoder_layers: int = option(12, "number of transformer layers in the encoder", minimum=1)
    encoder_embed_dim: int = option(768, "encoder width", minimum=1)
    encoder_ffn_embed_dim: int = option(3072, "width of the feed-forward layers", minimum=1)
    encoder_attention_heads: int = option(12, "attention heads of the encoder", minimum=1)
    attention_window: int = option(0, _WINDOW, minimum=0)
    activation_fn: str = option("gelu", "activation of the feed-forward layers")
    layer_norm_first: bool = option(False, "normalise before each sub-layer, not after")
    conv_pos: int = option(128, "kernel of the positional convolution", minimum=1)
    conv_pos_groups: int = option(16, "groups of the positional convolution", minimum=1)

    final_dim: int = option(0, "width of the label embeddings; 0 is the encoder's", minimum=0)
    untie_final_proj: bool = option(False, "one projection for each label set")
    sim_type: str = option(
        "cosine", "similarity between a frame and a label embedding", choices=["cosine", "dot"]
    )
    logit_temp: float = option(0.1, "temperature that the logits are divided by", minimum=1e-6)
    target_glu: bool = option(False, "add the original's unused target_glu parameters")

    dropout: float = _share(0.1, "dropout in the transformer")
    attention_dropout: float = _share(0.1, "dropout on the encoder's attention weights")
    activation_dropout: float = _share(0.0, "dropout inside the encoder's feed-forward layers")
    dropout_input: float = _share(0.0, "dropout on the transformer's input")
    encoder_layerdrop: float = _share(0.0, "chance of skipping an encoder layer")
    modality_dropout: float = _share(0.0, "chance that a batch loses one modality")
    audio_dropout: float = _share(0.0, "chance that a dropped modality is audio")
    feature_grad_mult: float = option(
        1.0, "factor on the front ends' gradient; 0 freezes pre-trained ones", minimum=0
    )
    checkpoint_activations: bool = option(False, _RECOMPUTE)

    masking_type: str = option(
        "input", "mask the inputs, or the fused features", choices=["input", "feature"]
    )
    selection_type: str = option(
        "same_other_seq", "what replaces masked video", choices=["same_other_seq", "same_seq"]
    )
    mask_prob_audio: float = option(0.65, "about the share of audio frames masked", minimum=0)
    mask_prob_image: float = option(0.65, "about the share of video frames masked", minimum=0)
    mask_length_audio: int = option(10, "frames in a masked span of audio", minimum=1)
    mask_length_image: int = option(10, "frames in a masked span of video", minimum=1)

    input_modality: Optional[str] = option(None, NO_EFFECT, flag=False)
    wav_input: bool = option(False, NO_EFFECT)
    extractor_mode: str = option("default", NO_EFFECT)
    conv_feature_layers: Optional[str] = option(None, NO_EFFECT)
    conv_bias: bool = option(False, NO_EFFECT)
    latent_temp: Any = option(None, NO_EFFECT)
    skip_masked: bool = option(False, NO_EFFECT)
    skip_nomask: bool = option(False, NO_EFFECT)
    dropout_features: float = option(0.0, NO_EFFECT)

    def check(self) -> None:
        if self.resnet_weights is not None:
            raise ConfigError(
                "resnet_weights is not supported", fix="Start from a whole checkpoint instead."
            )
        for key in ("encoder_attention_heads", "conv_pos_groups"):
            if self.encoder_embed_dim % getattr(self, key):
                raise ConfigError(
                    f"{key}={getattr(self, key)} does not divide "
                    f"encoder_embed_dim={self.encoder_embed_dim}"
                )

    def check_masking(self) -> None:
        """Raise for masks that cannot be drawn. A model that never masks may have such keys."""
        if self.no_mask_overlap:
            raise ConfigError("no_mask_overlap is not supported", fix="Leave it false.")
        if self.no_mask_channel_overlap and self.mask_channel_prob > 0:
            raise ConfigError("no_mask_channel_overlap is not supported", fix="Leave it false.")
        if self.masking_type == "input" and self.mask_channel_prob > 0:
            raise ConfigError(
                "channels are masked only under masking_type=feature",
                fix="Set mask_channel_prob=0.",
            )
        audio = self.mask_prob_audio, self.mask_length_audio
        image = self.mask_prob_image, self.mask_length_image
        if self.masking_type == "feature" and audio != image:
            raise ConfigError(
                f"feature masking draws one mask, but (probability, length) is {audio} for audio "
                f"and {image} for images",
                fix="Make them equal.",
            )


@dataclass
class FineTuningConfig(MaskConfig):
    w2v_path: Optional[str] = option(None, "the pre-trained checkpoint", parse=absolute_path)
    w2v_args: Any = option(
        None,
        "the encoder's config, as {model: ..., task: ...}; saved by training",
        parse=_parse_mapping,
    )
    encoder_arch: str = option(
        "av_hubert_base", "the encoder to train from scratch, without w2v_path"
    )
    no_pretrained_weights: bool = option(False, "take only the architecture from w2v_path")
    attention_window: Optional[int] = option(
        None, f"{_WINDOW}; unset keeps the encoder's", minimum=0
    )
    freeze_finetune_updates: int = option(0, "updates before the encoder learns", minimum=0)

    dropout: float = _share(0.0, "dropout in the encoder")
    attention_dropout: float = _share(0.0, "dropout on the encoder's attention weights")
    activation_dropout: float = _share(0.0, "dropout inside the encoder's feed-forward layers")
    dropout_input: float = _share(0.0, "dropout on the transformer's input")
    layerdrop: float = _share(0.0, "chance of skipping an encoder layer")
    feature_grad_mult: float = option(
        0.0, "factor on the front ends' gradient; 0 freezes pre-trained ones", minimum=0
    )
    final_dropout: float = _share(0.0, "dropout on the encoder's output")
    checkpoint_activations: bool = option(False, _RECOMPUTE)

    apply_mask: bool = option(False, "mask spans in training, as pre-training did")
    mask_prob: float = option(0.5, "about the share of frames masked", minimum=0)
    mask_length: int = option(10, "frames in a masked span", minimum=1)

    normalize: Optional[bool] = option(
        None, "accepted for the original's configs; the task's normalize decides", flag=False
    )
    data: Optional[str] = option(None, NO_EFFECT, flag=False)


@dataclass
class AVHubertCtcConfig(FineTuningConfig):
    blank_margin: int = option(
        0, "in training, frames at each end of a clip in which no token may be written", minimum=0
    )


@dataclass
class AVHubertSeq2SeqConfig(DecoderConfig, FineTuningConfig):
    pass


def warn_of_unused_model_keys(config: SpeechConfig) -> None:
    unused = retired_keys(config)
    unused.pop("data", None)  # fairseq-train copies it from the task
    if isinstance(config, AVHubertConfig):
        unused |= dict.fromkeys(vars(DecoderConfig()).keys() - {"_name"}, "in pre-training")
    warn_of_unused(unused, config.changed_keys())
