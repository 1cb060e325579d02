"""The model `av_hubert`: masked prediction of cluster ids from audio and video."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Optional

import numpy as np
import torch
import torch.nn.functional as F
from fairseq.data import Dictionary
from fairseq.models import register_model
from fairseq.modules import GradMultiply, LayerNorm
from torch import Tensor, nn

from ...api import register_presets, to_device, true_places
from ...dsp.filterbank import HOP, RATE
from ...problems import ConfigError, DataError
from ..config import MODALITIES, TRANSCRIPT_RATE
from ..data.features import scale_on_device
from . import masking
from .config import AVHubertConfig
from .files import FileModel
from .resnet import VideoResNet
from .streams import Stream, build_transformer

Source = Mapping[str, Optional[Tensor]]
_PAD = Dictionary().pad()


class LabelSet(NamedTuple):
    size: int
    per_frame: float


class Fused(NamedTuple):
    """The joined audio and video features that the transformer gets.

    `features` [B, T, D] is layer 0. `streams` is the same before its norm and projection.

    `masked` [B, T] is on the CPU.
    """

    features: Tensor
    streams: Tensor
    masked: Tensor


@register_model("av_hubert", dataclass=AVHubertConfig)
class AVHubertModel(FileModel):
    """The AV-HuBERT encoder, which learns to predict the cluster labels of masked frames.

    `source` is {"audio": [B, F, T], "video": [B, 1, T, H, W]}; either may be None or absent.
    """

    criteria = ("av_hubert",)

    def __init__(self, cfg: AVHubertConfig, label_sets: Sequence[LabelSet]) -> None:
        super().__init__()
        self.cfg = cfg
        self.label_sets = list(label_sets)
        self.encoder_embed_dim, self.modality_fuse = cfg.encoder_embed_dim, cfg.modality_fuse
        width, final_width = cfg.encoder_embed_dim, cfg.final_dim or cfg.encoder_embed_dim
        resnet = VideoResNet(cfg.resnet_width, cfg.resnet_relu_type, cfg.resnet_input_pool)
        self.feature_extractor_audio = Stream(cfg, None)
        self.feature_extractor_video = Stream(cfg, resnet)
        concat = cfg.modality_fuse == "concat"
        self.layer_norm = LayerNorm(2 * width if concat else width)
        self.post_extract_proj = nn.Linear(2 * width, width) if concat else nn.Identity()
        self.dropout_input = nn.Dropout(cfg.dropout_input)
        self.encoder = build_transformer(cfg, cfg.encoder_layers)
        mask_width = cfg.audio_feat_dim if cfg.masking_type == "input" else width
        self.mask_emb = nn.Parameter(torch.rand(mask_width))
        rows = sum(labels.size for labels in label_sets)
        self.label_embs_concat = nn.Parameter(torch.rand(rows, final_width))
        projections = len(label_sets) if cfg.untie_final_proj else 1
        self.final_proj = nn.Linear(width, final_width * projections)
        if cfg.target_glu:
            self.target_glu = nn.Sequential(nn.Linear(final_width, 2 * final_width), nn.GLU())

    @classmethod
    def build_model(cls, cfg: Any, task: Any) -> AVHubertModel:
        config: Any = cls.config_class.resolve(cfg)
        data = task.cfg
        if not data.labels or TRANSCRIPT_RATE in data.label_rates:
            raise ConfigError(
                f"pre-training needs frame labels; found labels={data.labels} at "
                f"label_rate={data.label_rate}",
                fix="Set labels, label_rate and sample_rate=25, or train av_hubert_ctc.",
            )
        if config.label_rate and set(config.label_rate) != set(data.label_rates):
            raise ConfigError(
                f"the model's label_rate is {config.label_rate}, the task's {data.label_rates}",
                fix="Set it on the task only.",
            )
        audio_rate = RATE / HOP / data.stack_order_audio
        if "video" not in data.modalities and abs(audio_rate - data.sample_rate) > 0.5:
            raise ConfigError(
                f"stack_order_audio={data.stack_order_audio} gives {audio_rate:g} frames a second, "
                f"but labels are aligned for sample_rate={data.sample_rate}",
                fix="Set stack_order_audio=4 and sample_rate=25.",
            )
        fit_audio_width(config, data)
        label_sets = [
            LabelSet(len(dictionary), rate / data.sample_rate)
            for dictionary, rate in zip(task.dictionaries, data.label_rates)
        ]
        return cls(config, label_sets)

    def remove_pretraining_modules(self) -> None:
        for name in ("final_proj", "target_glu"):
            setattr(self, name, None)

    def _pretrained_encoder(self) -> AVHubertModel:
        return self

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        # The file knows its number of classes. Only training must keep to the dictionary's.
        own, trains = self.label_embs_concat, self.training and not self.awaits_checkpoint
        self.awaits_checkpoint = False
        stored = state_dict.get(f"{prefix}label_embs_concat", own)
        if len(stored) != len(own) and len(self.label_sets) == 1 and not trains:
            own.data = own.new_empty(len(stored), own.shape[1])
            self.label_sets = [self.label_sets[0]._replace(size=len(stored))]
        super()._load_from_state_dict(state_dict, prefix, *args)

    def forward(
        self,
        source: Source,
        target_list: Sequence[Tensor] | None = None,
        padding_mask: Tensor | None = None,
        mask: bool = True,
        features_only: bool = False,
        output_layer: int | None = None,
    ) -> dict[str, Any]:
        """Return logits and targets of masked (`_m_`) and unmasked (`_u_`) frames, by label set.

        With `features_only`: the output `x` and the transformer's input `features`, both [B, T, D].
        """
        padding = self._checked_padding(source, padding_mask)
        # Read now, while the device has no work to wait for.
        real, targets = ~padding.cpu(), [target.cpu() for target in target_list or ()]
        fused = self._fuse(source, padding, mask=mask, drop_modality=self.training)
        if features_only:
            (x,) = self._encode(fused.features, padding, [output_layer])
            return {"x": x, "padding_mask": padding_mask, "features": fused.features}
        if target_list is None or self.final_proj is None:
            raise ConfigError(
                "pre-training needs target_list, and a model with its pre-training modules",
                fix="For features, pass features_only=True or call extract_features.",
            )
        frames = padding.shape[1]
        for target, labels in zip(target_list, self.label_sets):
            if frames * labels.per_frame > target.shape[1]:
                frames = int(target.shape[1] / labels.per_frame)
        features, streams, masked = (tensor[:, :frames] for tensor in fused)
        padding = padding[:, :frames]
        output: dict[str, Any] = {
            f"{kind}_{part}_list": [] for kind in ("logit", "target") for part in "mu"
        }
        all_logits = self.compute_logits(self._encode(features, padding, [output_layer])[0])
        for logits, target, labels in zip(all_logits, targets, self.label_sets):
            target = target[:, (np.arange(frames) * labels.per_frame).astype(np.int64)]
            # Labels may end a little before the frames do.
            scored = real[:, :frames] & (target != _PAD)
            for part, chosen in (("m", scored & masked), ("u", scored & ~masked)):
                output[f"logit_{part}_list"].append(logits[true_places(chosen, logits.device)])
                output[f"target_{part}_list"].append(to_device(target[chosen], logits.device))
        return {**output, "padding_mask": padding, "features_pen": streams.float().square().mean()}

    def compute_logits(self, features: Tensor) -> list[Tensor]:
        """Turn the encoder's output into logits [B, T, V] for each label set."""
        count, projected = len(self.label_sets), self.final_proj(features).float()
        chunks = projected.chunk(count, -1) if self.cfg.untie_final_proj else [projected] * count
        tables = self.label_embs_concat.float().split([labels.size for labels in self.label_sets])
        all_logits = []
        for chunk, table in zip(chunks, tables):
            logits = F.linear(chunk, table)
            if self.cfg.sim_type == "cosine":
                norms = chunk.norm(dim=-1, keepdim=True) * table.norm(dim=-1)
                logits = logits / norms.clamp(min=1e-6)
            all_logits.append(logits / self.cfg.logit_temp)
        return all_logits

    def extract_features(
        self,
        source: Source,
        padding_mask: Tensor | None = None,
        mask: bool = False,
        ret_conv: bool = False,
        output_layer: int | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        """Return features [B, T, D] and the padding mask.

        `output_layer` counts from 1 and skips the closing norm. Layer 0, which `ret_conv` selects
        too, is the transformer's input.
        """
        layers = [0 if ret_conv else output_layer]
        return self.extract_layers(source, padding_mask, layers, mask=mask)[0], padding_mask

    def extract_finetune(
        self,
        source: Source,
        padding_mask: Tensor | None = None,
        mask: bool = False,
        ret_conv: bool = False,
        output_layer: int | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        """Do what `extract_features` does, but ignore `ret_conv`, as the original does."""
        return self.extract_features(source, padding_mask, mask, output_layer=output_layer)

    def extract_layers(
        self,
        source: Source,
        padding_mask: Tensor | None,
        layers: Sequence[int | None],
        mask: bool = False,
    ) -> list[Tensor]:
        """Return what `extract_features` gives for each of `layers`, from one pass."""
        padding = self._checked_padding(source, padding_mask)
        features = self._fuse(source, padding, mask=mask, drop_modality=False).features
        return self._encode(features, padding, layers)

    def forward_features(self, source: Tensor, modality: str) -> Tensor:
        """Run one modality's front end, scale its gradient, and return [B, D, T]."""
        if modality not in MODALITIES:
            raise ConfigError(f"modality is {modality!r}, expected audio or video")
        return self._front_end(modality, source, None)

    def _front_end(self, modality: str, source: Tensor, padding: Tensor | None) -> Tensor:
        scale, stream = self.cfg.feature_grad_mult, getattr(self, f"feature_extractor_{modality}")
        with torch.set_grad_enabled(torch.is_grad_enabled() and scale > 0):
            # fairseq-generate and fairseq-validate halve the model, but not the batch.
            x = stream(source.to(self.mask_emb.dtype), padding)
        return x if scale in (0, 1) else GradMultiply.apply(x, scale)

    def _checked_padding(self, source: Source, padding_mask: Tensor | None) -> Tensor:
        audio, video, width = source.get("audio"), source.get("video"), self.cfg.audio_feat_dim
        if audio is not None and (audio.dim() != 3 or audio.shape[1] != width):
            raise DataError(
                f"the audio has shape {list(audio.shape)}, expected [B,{width},T]",
                fix="Stack the filterbank rows and put time last.",
            )
        if video is not None and (video.dim() != 5 or video.shape[1] != 1):
            raise DataError(f"the video has shape {list(video.shape)}, expected [B,1,T,H,W]")
        given = [tensor for tensor in (audio, video) if tensor is not None]
        if not given:
            raise DataError("the source has neither audio nor video")
        shapes = [(tensor.shape[0], tensor.shape[2]) for tensor in given]
        if padding_mask is None:
            padding_mask = given[0].new_zeros(shapes[0], dtype=torch.bool)
        if any(shape != tuple(padding_mask.shape) for shape in shapes):
            raise DataError(
                f"(B, T) is {shapes} in the source and {tuple(padding_mask.shape)} in the padding "
                "mask, expected all equal"
            )
        return padding_mask

    def _fuse(self, source: Source, padding: Tensor, *, mask: bool, drop_modality: bool) -> Fused:
        cfg = self.cfg
        if mask:
            cfg.check_masking()
        audio, video = source.get("audio"), source.get("video")
        masked = torch.zeros(padding.shape, dtype=torch.bool)
        padding_on_cpu = padding.cpu() if mask or self.training else masked
        if video is not None and (levels := source.get("grey_levels")) is not None:
            blank = source.get("masked_frames")
            video = scale_on_device(video, levels, padding if blank is None else padding | blank)
        if mask and cfg.masking_type == "input":
            audio, video, masked = self._mask_inputs(audio, video, padding_on_cpu)
        both, dropped = audio is not None and video is not None, None
        if drop_modality and both and np.random.random() < cfg.modality_dropout:
            dropped = "audio" if np.random.random() < cfg.audio_dropout else "video"
        pair = [
            self._run_stream(name, x, padding_on_cpu, is_dropped=name == dropped)
            for name, x in zip(MODALITIES, (audio, video))
        ]
        streams = torch.cat(pair, -1) if cfg.modality_fuse == "concat" else pair[0] + pair[1]
        features = self.dropout_input(self.post_extract_proj(self.layer_norm(streams)))
        if mask and cfg.masking_type == "feature":
            masked = masking.draw_time_mask(
                padding_on_cpu, cfg.mask_prob_audio, cfg.mask_length_audio, cfg
            )
            hidden = to_device(masked, features.device)[..., None]
            features = torch.where(hidden, self.mask_emb.to(features), features)
            features = masking.mask_channels(features, cfg)
        return Fused(features, streams, masked)

    def _mask_inputs(
        self, audio: Tensor | None, video: Tensor | None, padding: Tensor
    ) -> tuple[Tensor | None, Tensor | None, Tensor]:
        cfg, union = self.cfg, torch.zeros_like(padding)
        if audio is not None:
            spans = masking.draw_time_mask(padding, cfg.mask_prob_audio, cfg.mask_length_audio, cfg)
            filler = self.mask_emb if len(audio) > 1 else 0 * self.mask_emb
            hidden = to_device(spans, audio.device)[:, None]
            audio = torch.where(hidden, filler.to(audio)[:, None], audio)
            union = union | spans
        if video is not None:
            spans = masking.draw_time_mask(padding, cfg.mask_prob_image, cfg.mask_length_image, cfg)
            video = masking.substitute_video(video, spans, cfg.selection_type)
            union = union | spans
        return audio, video, union

    def _run_stream(
        self, modality: str, source: Tensor | None, padding: Tensor, *, is_dropped: bool
    ) -> Tensor:
        if source is not None and not is_dropped:
            # Evaluation runs every frame, so that an exported model has no shape from its data.
            return self._front_end(modality, source, padding if self.training else None).mT
        # Zeros after the projection, which differs from a zero input.
        zeros = self.mask_emb.new_zeros(*padding.shape, self.cfg.encoder_embed_dim)
        if source is None or not self.cfg.feature_grad_mult:
            return zeros
        # Gradients of zero, as if it had run: Adam moves on, and ranks reduce the same tensors.
        skipped = source, *getattr(self, f"feature_extractor_{modality}").parameters()
        return zeros + torch.cat([each[:0].flatten().to(zeros) for each in skipped]).sum()

    def _encode(
        self, features: Tensor, padding: Tensor, layers: Sequence[int | None]
    ) -> list[Tensor]:
        for layer in layers:
            if layer is not None and layer not in range(self.cfg.encoder_layers + 1):
                raise ConfigError(
                    f"output_layer is {layer!r}, expected 0 to {self.cfg.encoder_layers}"
                )
        found: dict[int | None, Tensor] = {0: features}
        deepest = None if None in layers else max(layer or 0 for layer in layers)
        if deepest != 0:
            last = None if deepest is None else deepest - 1
            # fairseq's encoder zeroes the padding in place.
            x, results = self.encoder(features.clone(), padding_mask=padding, layer=last)
            found.update({n: result[0].transpose(0, 1) for n, result in enumerate(results, 1)})
            found[deepest if deepest is None else int(deepest)] = x
        return [found[layer if layer is None else int(layer)] for layer in layers]


def fit_audio_width(config: AVHubertConfig, data: Any) -> None:
    """Take `audio_feat_dim` from the task's config, or check it against that."""
    if config.audio_feat_dim < 0:
        config.audio_feat_dim = data.audio_width
    elif config.audio_feat_dim != data.audio_width and "audio" in data.modalities:
        raise ConfigError(
            f"the model takes audio frames of {config.audio_feat_dim} values, but "
            f"stack_order_audio={data.stack_order_audio} gives {data.audio_width}",
            fix="Set stack_order_audio as in pre-training, usually 4.",
        )


register_presets(AVHubertModel, "av_hubert_tiny", "av_hubert_base", "av_hubert_large")
