"""The model `stargan_v2_vc`."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Callable, Optional

import numpy as np
import torch
import torch.nn.functional as F
from fairseq.models import register_model
from torch import Tensor, nn

from ...api import SpeechConfig, SpeechModel, absolute_path, option, register_presets
from ...formats.arrays.spool import Signal
from ...problems import ConfigError, DataError, PathLike
from . import chunks
from .frozen import PITCH_CHANNELS, AsrNetwork, F0Network
from .networks import BANDS, Discriminator, Generator, MappingNetwork, StyleEncoder
from .weights import AVERAGED, load_converter


@dataclass
class StarGANv2VCConfig(SpeechConfig):
    dim_in: int = option(64, "channels of each network's first layer", minimum=1)
    max_conv_dim: int = option(512, "most channels, and the mapping network's width", minimum=1)
    style_dim: int = option(64, "width of a style vector", minimum=1)
    F0_channel: int = option(
        PITCH_CHANNELS, "256 feeds the F0 network's feature, if any, to the generator; 0 does not"
    )
    F0_path: Optional[str] = option(
        None, "file of the frozen F0 network, such as bst.t7", parse=absolute_path
    )
    ASR_path: Optional[str] = option(
        None, "file of the frozen ASR network, such as epoch_00100.pth", parse=absolute_path
    )
    average_decay: float = option(
        0.999, "share of the averaged weights that an update keeps", minimum=0, maximum=1
    )
    pretrained_model: Optional[str] = option(
        None, "start from this checkpoint, ours or the original's", parse=absolute_path
    )
    add_speakers: bool = option(
        True, "add new speakers to those of the checkpoint; false gives them its places"
    )

    def check(self) -> None:
        if self.F0_channel not in (0, PITCH_CHANNELS):
            raise ConfigError(f"F0_channel is {self.F0_channel}, expected 0 or {PITCH_CHANNELS}")
        if self.dim_in > self.max_conv_dim:
            raise ConfigError(f"dim_in is {self.dim_in}, above max_conv_dim={self.max_conv_dim}")


class _Averages(nn.ModuleDict):
    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        # Stays float32: in float16, a step of a thousandth would be rounded away.
        return super()._apply(lambda each: each.to(fn(each).device), recurse)


@register_model("stargan_v2_vc", dataclass=StarGANv2VCConfig)
class StarGANv2VC(SpeechModel):
    """Holds four networks that train, the averages of three in `model_ema`, and two frozen ones."""

    config_class = StarGANv2VCConfig
    criteria = ("stargan_v2_vc",)

    def __init__(self, cfg: StarGANv2VCConfig, num_domains: int, latent_dim: int) -> None:
        super().__init__()
        self.cfg, self.num_domains, self.latent_dim = cfg, num_domains, latent_dim
        widths = cfg.dim_in, cfg.max_conv_dim
        self.generator = Generator(*widths, cfg.style_dim, cfg.F0_channel if cfg.F0_path else 0)
        self.mapping_network = MappingNetwork(latent_dim, widths[1], cfg.style_dim, num_domains)
        self.style_encoder = StyleEncoder(*widths, cfg.style_dim, num_domains)
        self.discriminator = Discriminator(*widths, num_domains)
        self.model_ema = _Averages({name: copy.deepcopy(getattr(self, name)) for name in AVERAGED})
        self.model_ema.requires_grad_(False)
        self.f0_model = F0Network() if cfg.F0_path else None
        self.asr_model = AsrNetwork() if cfg.ASR_path else None

    @classmethod
    def build_model(cls, cfg: Any, task: Any) -> "StarGANv2VC":
        if task.cfg.n_mels != BANDS:
            raise ConfigError(f"n_mels is {task.cfg.n_mels}, but this model needs {BANDS}")
        return cls(cls.config_class.resolve(cfg), task.cfg.num_domains, task.cfg.latent_dim)

    def load_original(self, weights: Mapping[str, Tensor], path: PathLike) -> None:
        load_converter(self, weights, path)

    def forward(self, mel: Tensor, ref_mel: Tensor, ref_label: Tensor, **unused: Tensor) -> Tensor:
        """Convert a batch's sources to their references' styles, by the weights that train."""
        return self.generator(mel, self.style_encoder(ref_mel, ref_label), self.pitch_feature(mel))

    def pitch_feature(self, mel: Tensor) -> Optional[Tensor]:
        return None if self.f0_model is None else self.f0_model(mel)

    def convert(
        self, mel: Tensor, speaker: int, *, reference: Optional[Tensor] = None, seed: int = 1
    ) -> Tensor:
        """Convert a mel [80, T] of any length to a speaker's voice, by the averaged weights.

        The style is that of the `reference` mel, or else of a latent drawn from `seed`.
        """
        return self.restyle(mel, self.style(speaker, reference=reference, seed=seed))

    @torch.no_grad()
    def style(self, speaker: int, *, reference: Optional[Tensor] = None, seed: int = 1) -> Tensor:
        """Return a speaker's style [1, style_dim], from a reference mel or a random latent."""
        if not 0 <= speaker < self.num_domains:
            raise ConfigError(f"found speaker {speaker}, expected 0 to {self.num_domains - 1}")
        averages: Any = self.model_ema
        target = torch.tensor([speaker], device=self._device)
        if reference is not None:
            return chunks.style_in_chunks(averages.style_encoder, _checked(reference), target)
        latent = torch.randn(1, self.latent_dim, generator=torch.Generator().manual_seed(seed))
        return averages.mapping_network(latent.to(self._device), target)

    def restyle(self, mel: Tensor, style: Tensor) -> Tensor:
        """Convert a mel [80, T] of any length to a style that `style` has returned."""
        blocks = self.stream(_checked(mel).detach().cpu().numpy(), style)
        return torch.from_numpy(np.hstack(list(blocks))).to(self._device)

    @torch.no_grad()
    def stream(self, mel: Signal, style: Tensor) -> Iterator[np.ndarray]:
        """Yield the frames of `restyle` in consecutive blocks, in bounded memory."""
        generator: Any = self.model_ema["generator"]
        f0_model = None if generator.F0_conv is None else self.f0_model
        missing = mel.shape[1]
        if missing > chunks.WHOLE_FRAMES:
            blocks = chunks.convert_in_chunks(generator, f0_model, mel, style).blocks()
        else:
            source = _at_least(torch.from_numpy(mel[:, :]), Generator.FRAME_MULTIPLE)
            source = source.to(self._device)[None, None]
            pitch = None if f0_model is None else f0_model(source).float()
            converted = generator.render(generator.analyse_unpadded(source, pitch), style)
            blocks = iter([converted[0, 0, :, :missing].cpu().numpy()])
        for block in blocks:
            missing -= block.shape[1]
            yield block
        # Padding would change every frame through the instance norms, so the frames that the
        # generator drops are filled in afterwards.
        yield block[:, -1:].repeat(missing, axis=1)

    @torch.no_grad()
    def update_averages(self) -> None:
        for name, averaged in self.model_ema.items():
            for old, new in zip(averaged.parameters(), getattr(self, name).parameters()):
                old.lerp_(new.float(), 1 - self.cfg.average_decay)

    @property
    def _device(self) -> torch.device:
        return next(self.model_ema.parameters()).device


def _checked(mel: Tensor) -> Tensor:
    if mel.ndim != 2 or len(mel) != BANDS or not mel.shape[1]:
        raise DataError(f"found a mel of shape {list(mel.shape)}, expected [{BANDS}, T]")
    return mel.float()


def _at_least(mel: Tensor, frames: int) -> Tensor:
    """Repeat the mel's last frame until it has `frames`."""
    missing = frames - mel.shape[1]
    return F.pad(mel, (0, missing), mode="replicate") if missing > 0 else mel


register_presets(StarGANv2VC, "stargan_v2_vc_tiny")
