"""The keys of the model `vec2wav`. The defaults are the published model's."""

from dataclasses import dataclass
from typing import Any

from ...api import SpeechConfig, list_of, option
from ...problems import ConfigError


def _sizes(default: list, help: str) -> Any:
    return option(default, help, parse=list_of(int), minimum=1)


@dataclass
class Vec2WavModelConfig(SpeechConfig):
    """The codebook and the prompts' width come from the data."""

    attention_dim: int = option(184, "width of the frontend", minimum=2)
    attention_heads: int = option(
        2, "heads of the frontend's self-attention and cross-attention", minimum=1
    )
    linear_units: int = option(1536, "inner width of the feed-forward branches", minimum=1)
    num_blocks: int = option(2, "Conformer blocks in each of the two stacks", minimum=1)
    cnn_module_kernel: int = option(31, "kernel of the depthwise convolution", minimum=1)
    frontend_dropout: float = option(0.2, "dropout outside the prenet", minimum=0, maximum=1)
    prompt_net_type: str = option(
        "ConvPromptPrenet",
        "the prompt's prenet: four residual blocks, or one convolution",
        choices=("ConvPromptPrenet", "Conv1d"),
    )
    prenet_channels: Any = _sizes([128, 256, 512], "channels of the prenet's first three blocks")

    generator_channels: int = option(512, "channels before the first upsampling", minimum=2)
    upsample_scales: Any = _sizes(
        [8, 5, 3, 2], "strides of the vocoder; their product is the task's hop_size"
    )
    resblock_kernel_sizes: Any = _sizes(
        [3, 7, 11], "kernels of the residual blocks in each stage of the vocoder"
    )
    resblock_dilations: Any = _sizes([1, 3, 5], "dilations within a residual block")

    scale_discriminators: int = option(
        3, "number of scale discriminators; each halves the rate again", minimum=1
    )
    scale_channels: Any = _sizes(
        [128, 128, 256, 512, 1024, 1024, 1024],
        "channels of a scale discriminator's seven hidden layers",
    )
    periods: Any = _sizes([2, 3, 5, 7, 11], "periods in samples, with one discriminator for each")
    period_channels: Any = _sizes(
        [32, 128, 512, 1024, 1024], "channels of a period discriminator's hidden layers"
    )
    plain_scale_weights: bool = option(
        False, "no spectral or weight norm in the scale discriminators, as in the original's files"
    )
    generator_only: bool = option(
        False, "build no discriminators; set when a published model is opened", flag=False
    )

    def check(self) -> None:
        kernels = [self.cnn_module_kernel, *self.resblock_kernel_sizes]
        lists = (
            "upsample_scales",
            "resblock_kernel_sizes",
            "resblock_dilations",
            "period_channels",
        )
        rules = {
            **{f"{key} must not be empty": getattr(self, key) for key in lists},
            "attention_dim must be even and a multiple of attention_heads": not (
                self.attention_dim % 2 or self.attention_dim % self.attention_heads
            ),
            "cnn_module_kernel and resblock_kernel_sizes must be odd": all(k % 2 for k in kernels),
            "prenet_channels takes three numbers": len(self.prenet_channels) == 3,
            "scale_channels takes seven numbers": len(self.scale_channels) == 7,
            "upsample_scales must all be at least 2": 1 not in self.upsample_scales,
            "generator_channels is too small to be halved for each of upsample_scales": (
                self.generator_channels >> len(self.upsample_scales)
            ),
        }
        for rule, holds in rules.items():
            if not holds:
                raise ConfigError(rule)
