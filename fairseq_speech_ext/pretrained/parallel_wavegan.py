"""StarGANv2-VC's vocoder: a Parallel WaveGAN (Yamamoto, Song and Kim, 2020), from mels to audio.

Attributes bear the names of the keys in the published files.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..formats.arrays.spool import Signal
from ..formats.arrays.tensors import read_torch_file
from ..formats.audio.decoder import BLOCK_VALUES, AudioStream
from ..problems import DataError
from ..training.checkpoint import citing_checkpoint
from .published import read_config, require_settings
from .vocoder import Vocoder

_CONFIG = "config.yml"
_MOST_CONTEXT = 200  # frames; the published vocoder needs 27
_FIX = f"Name the folder with StarGANv2-VC's checkpoint-400000steps.pkl and {_CONFIG}."
# What the original takes for a key that the config leaves out.
_SIZES = {
    "layers": 30,
    "stacks": 3,
    "kernel_size": 3,
    "residual_channels": 64,
    "gate_channels": 128,
    "skip_channels": 64,
    "aux_channels": 80,
    "aux_context_window": 2,
}
_FIXED = {
    "generator_type": "ParallelWaveGANGenerator",
    "generator_params.upsample_net": "ConvInUpsampleNetwork",
    "generator_params.upsample_conditional_features": True,
    "generator_params.in_channels": 1,
    "generator_params.out_channels": 1,
    "generator_params.use_causal_conv": False,
}


class _Upsampler(nn.Module):
    def __init__(self, bands: int, window: int, scales: Sequence[int]) -> None:
        super().__init__()
        self.window = window
        self.conv_in = nn.Conv1d(bands, bands, 2 * window + 1, bias=False)
        filters = {
            str(2 * place + 1): nn.Conv2d(1, 1, (1, 2 * scale + 1), bias=False)
            for place, scale in enumerate(scales)
        }
        self.upsample: Any = nn.ModuleDict({"up_layers": nn.ModuleDict(filters)})

    def forward(self, mel: Tensor) -> Tensor:
        h = self.conv_in(F.pad(mel, (self.window, self.window), mode="replicate"))
        bands = h.shape[1]
        for layer in self.upsample["up_layers"].values():
            scale, kernel = layer.kernel_size[1] // 2, layer.weight[0].expand(bands, 1, -1)
            h = F.conv1d(h.repeat_interleave(scale, 2), kernel, padding=scale, groups=bands)
        return h


class _GatedLayer(nn.Module):
    def __init__(self, sizes: Mapping[str, int], dilation: int) -> None:
        super().__init__()
        width, gates = sizes["residual_channels"], sizes["gate_channels"]
        self.reach = dilation * (sizes["kernel_size"] // 2)
        self.conv = nn.Conv1d(width, gates, sizes["kernel_size"], 1, self.reach, dilation)
        self.conv1x1_aux = nn.Conv1d(sizes["aux_channels"], gates, 1, bias=False)
        self.conv1x1_out = nn.Conv1d(gates // 2, width, 1)
        self.conv1x1_skip = nn.Conv1d(gates // 2, sizes["skip_channels"], 1)

    def forward(self, x: Tensor, condition: Tensor) -> tuple[Tensor, Tensor]:
        signal, gate = (self.conv(x) + self.conv1x1_aux(condition)).chunk(2, 1)
        h = signal.tanh() * gate.sigmoid()
        return (x + self.conv1x1_out(h)) * math.sqrt(0.5), self.conv1x1_skip(h)


class ParallelWaveGan(Vocoder):
    def __init__(self, sizes: Mapping[str, int], scales: Sequence[int]) -> None:
        super().__init__()
        window, skips = sizes["aux_context_window"], sizes["skip_channels"]
        cycle = sizes["layers"] // sizes["stacks"]
        layers = [_GatedLayer(sizes, 2 ** (n % cycle)) for n in range(sizes["layers"])]
        self.first_conv = nn.Conv1d(1, sizes["residual_channels"], 1)
        self.upsample_net = _Upsampler(sizes["aux_channels"], window, scales)
        self.conv_layers = nn.ModuleList(layers)
        self.last_conv_layers = nn.Sequential(
            nn.ReLU(), nn.Conv1d(skips, skips, 1), nn.ReLU(), nn.Conv1d(skips, 1, 1)
        )
        self.hop = math.prod(scales)
        reach = sum(layer.reach for layer in layers)
        self.context = math.ceil(reach / self.hop) + window + len(scales)

    def forward(self, mel: Tensor, noise: Tensor) -> Tensor:
        """Make samples [T * hop] from a mel [bands, T] and as many standard normal values."""
        condition, x = self.upsample_net(mel[None]), self.first_conv(noise[None, None])
        total: Any = 0
        for layer in self.conv_layers:
            x, skip = layer(x, condition)
            total += skip
        return self.last_conv_layers(total / math.sqrt(len(self.conv_layers)))[0, 0]

    def synthesise(self, mel: Signal, seed: int) -> Iterator[np.ndarray]:
        """Yield the audio of a mel of any length. A seed gives the same noise on any device."""
        generator = torch.Generator().manual_seed(seed)
        noise = AudioStream(
            torch.randn(BLOCK_VALUES, generator=generator).numpy() for _ in itertools.count()
        )

        def inputs(part: slice) -> list[Tensor]:
            arrays = mel[:, part], noise[part.start * self.hop : part.stop * self.hop]
            return [torch.from_numpy(each) for each in arrays]

        return self.stream(inputs, mel.shape[1])


class VocoderFiles(NamedTuple):
    weights: Path
    config_path: Path
    config: dict[str, Any]

    @classmethod
    def at(cls, path: Path) -> VocoderFiles:
        """Find the files from the weights, the config, or their folder and its last checkpoint."""
        if not path.exists():
            raise DataError("no such vocoder", path=path, fix="Correct the path.")
        folder = path if path.is_dir() else path.parent
        if not (folder / _CONFIG).exists():
            raise DataError(f"comes without the vocoder's {_CONFIG}", path=path, fix=_FIX)
        if path.is_dir() or path.name == _CONFIG:
            found = sorted(folder.glob("[!.]*.pkl"))
            if not found:
                raise DataError("holds no checkpoint (*.pkl)", path=folder, fix=_FIX)
            path = max(found, key=lambda each: [int(n) for n in re.findall(r"\d+", each.stem)])
        return cls(path, folder / _CONFIG, read_config(folder / _CONFIG))

    def load(self) -> ParallelWaveGan:
        """Build the vocoder on the CPU, with its weights."""
        with citing_checkpoint(self.config_path):
            sizes, scales = _sizes(self.config)
        contents = read_torch_file(self.weights)
        with citing_checkpoint(self.weights):
            stored = contents.get("model", {}).get("generator", {})
            layers = sum(bool(re.fullmatch(r"conv_layers\.\d+\.conv\.bias", key)) for key in stored)
            if not layers:
                raise DataError("is not a Parallel WaveGAN", fix=_FIX)
            if layers != sizes["layers"]:
                raise DataError(f"has {layers} layers, and {_CONFIG} {sizes['layers']}", fix=_FIX)
            model = ParallelWaveGan(sizes, scales)
            model.load_published(stored)
        if model.context > _MOST_CONTEXT:
            problem = f"with {sizes['stacks']} stacks, a sample depends on {model.context} frames"
            raise DataError(problem, path=self.config_path, fix=_FIX)
        return model


def _sizes(config: Mapping[str, Any]) -> tuple[dict[str, int], list[int]]:
    """Return the generator's sizes, and refuse settings that would change the maths."""
    require_settings(config, _FIXED)
    settings = config.get("generator_params") or {}
    upsampling = dict(settings.get("upsample_params") or {})
    scales = upsampling.pop("upsample_scales", [])
    if upsampling:
        raise DataError(f"upsample_params has {min(upsampling)}, expected only scales", fix=_FIX)
    if math.prod(scales) != (hop := config.get("hop_size")):
        raise DataError(f"upsample_scales {scales} do not multiply to hop_size {hop}", fix=_FIX)
    sizes = {key: settings.get(key, default) for key, default in _SIZES.items()}
    if sizes["stacks"] < 1 or sizes["layers"] % sizes["stacks"]:
        raise DataError(f"{sizes['layers']} layers make no {sizes['stacks']} stacks", fix=_FIX)
    return sizes, scales
