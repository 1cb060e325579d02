"""The model `vec2wav`: a generator and its discriminators."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from fairseq.models import register_model
from torch import Tensor, nn

from ...api import RealFrames, SpeechModel, load_weights, real_frames, register_presets
from ...formats.audio.decoder import AudioStream
from ...pretrained.chunks import stream_chunks
from ...problems import ConfigError, DataError, PathLike
from .bigvgan import BigVgan
from .config import Vec2WavModelConfig
from .discriminators import Discriminators
from .frontend import Frontend, masked_mean
from .published import CONFIG_FILE

logger = logging.getLogger(__name__)

# Attention needs memory by the square of the length. Training saw utterances of up to 30 s.
WHOLE_FRAMES, CHUNK_FRAMES, CONTEXT_FRAMES, _FADE_FRAMES = 3000, 1500, 100, 50


class Frames(NamedTuple):
    hidden: Tensor
    """[B,T,C], zero on padding."""
    mel: Tensor
    """[B,T,M], the frontend's prediction."""
    speaker: Tensor
    """[B,D], the mean of the prompt."""


class Generator(nn.Module):
    codebook: Tensor

    def __init__(
        self, config: Vec2WavModelConfig, codebook: Tensor, prompt_width: int, bands: int
    ) -> None:
        super().__init__()
        self.register_buffer("codebook", codebook)
        self.prompt_width = prompt_width
        self.frontend = Frontend(config, len(codebook) * codebook.shape[2], prompt_width, bands)
        self.vocoder = BigVgan(config, prompt_width)

    def encode(
        self, vqidx: Tensor, lengths: Tensor, prompt: Tensor, prompt_lengths: Tensor
    ) -> Frames:
        groups = len(self.codebook)
        if vqidx.shape[2:] != (groups,) or prompt.shape[2:] != (self.prompt_width,):
            raise DataError(
                f"found tokens {list(vqidx.shape)} and prompts {list(prompt.shape)}, expected "
                f"[B,T,{groups}] and [B,P,{self.prompt_width}]",
                fix="Extract them as those of the training data were extracted.",
            )
        vectors = self.codebook[torch.arange(groups, device=vqidx.device), vqidx].flatten(2)
        prompt, prompt_real = prompt.type_as(vectors), real_frames(prompt_lengths, prompt.shape[1])
        real = RealFrames.of(lengths, vqidx.shape[1])
        hidden, mel = self.frontend(vectors, real, prompt, prompt_real)
        return Frames(hidden, mel, masked_mean(prompt, prompt_real).type_as(prompt))


@register_model("vec2wav", dataclass=Vec2WavModelConfig)
class Vec2WavModel(SpeechModel):
    config_class = Vec2WavModelConfig
    criteria = ("vec2wav",)

    def __init__(self, config: Vec2WavModelConfig, task: Any) -> None:
        super().__init__()
        self.sampling_rate, self.hop_size = task.cfg.sampling_rate, task.cfg.hop_size
        if math.prod(config.upsample_scales) != self.hop_size:
            raise ConfigError(
                f"upsample_scales {config.upsample_scales} make {math.prod(config.upsample_scales)}"
                f" samples a frame, but hop_size is {self.hop_size}",
                fix="Choose strides whose product is hop_size.",
            )
        codebook = torch.tensor(task.codebook)
        self.generator = Generator(config, codebook, task.prompt_width, task.cfg.num_mels)
        self.discriminator = None if config.generator_only else Discriminators(config)

    @classmethod
    def build_model(cls, cfg: Any, task: Any) -> Vec2WavModel:
        return cls(cls.config_class.resolve(cfg), task)

    def load_original(self, weights: Mapping[str, Tensor], path: PathLike) -> None:
        own, weights = self.state_dict(), dict(weights)
        for name, ours in own.items():
            if name.endswith("shortcut.weight") and len(ours) == ours.shape[1]:
                weights.setdefault(name, torch.eye(len(ours)))  # the original adds the input itself
            elif name in weights and weights[name].shape == (*ours.shape, 1):
                weights[name] = weights[name][..., 0]  # a 1x1 convolution there, a Linear here
        kept = ["generator.codebook"]
        if self.discriminator and not any(name.startswith("discriminator.") for name in weights):
            kept += [name for name in own if name.startswith("discriminator.")]
            logger.warning(
                "%s holds no discriminators, so they start anew. A higher "
                "generator_train_start_steps lets them learn before the generator moves",
                path,
            )
        weights.update({name: own[name] for name in kept})
        load_weights(self, weights, fix=f"Use the {CONFIG_FILE} that came with these weights.")

    def forward(
        self, vqidx: Tensor, lengths: Tensor, prompt: Tensor, prompt_lengths: Tensor
    ) -> dict[str, Tensor]:
        """Return `audio` [B,T*H] and the frontend's `mel` [B,T,M] for a batch's `net_input`.

        In evaluation mode an utterance's result does not depend on the rest of its batch.
        """
        frames = self.generator.encode(vqidx, lengths, prompt, prompt_lengths)
        waves = [
            self.generator.vocoder(hidden[None, :length], speaker[None])[0]
            for hidden, speaker, length in zip(frames.hidden, frames.speaker, lengths.tolist())
        ]
        return {"audio": nn.utils.rnn.pad_sequence(waves, batch_first=True), "mel": frames.mel}

    def synthesize(self, vqidx: Tensor, prompt: Tensor) -> Tensor:
        """Return float32 audio [T*H] on the CPU for tokens [T,G] and a prompt [P,D]."""
        return torch.from_numpy(np.concatenate(list(self.stream(vqidx, prompt))))

    def stream(self, vqidx: Tensor, prompt: Tensor) -> Iterator[np.ndarray]:
        """Yield the samples of `synthesize` in consecutive blocks, in bounded memory.

        Long input fades from chunk to chunk in the frontend's output, where that cannot click. The
        vocoder's chunks overlap by all that it sees, so they give what one run would.
        """
        generator, like = self.generator, self.generator.codebook
        prompt = prompt.to(like)[None]
        prompt_lengths = torch.tensor([prompt.shape[1]], device=like.device)
        speaker = masked_mean(prompt, real_frames(prompt_lengths, prompt.shape[1]))

        def encode(part: slice) -> Tensor:
            tokens = vqidx[None, part].to(like.device)
            lengths = torch.tensor([tokens.shape[1]], device=like.device)
            return generator.encode(tokens, lengths, prompt, prompt_lengths).hidden[0].float()

        overlap = {"context": CONTEXT_FRAMES, "fade": _FADE_FRAMES}
        hidden = AudioStream(
            stream_chunks(encode, len(vqidx), whole=WHOLE_FRAMES, longest=CHUNK_FRAMES, **overlap)
        )
        return generator.vocoder.stream(
            lambda part: [torch.from_numpy(hidden[part])[None], speaker], len(vqidx)
        )


register_presets(Vec2WavModel, "vec2wav_tiny")
