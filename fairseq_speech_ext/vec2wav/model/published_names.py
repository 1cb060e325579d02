"""What the original calls our settings and weights, and the settings that we cannot vary."""

from __future__ import annotations

from typing import Any


def _below(section: str, **values: Any) -> dict[str, Any]:
    return {f"{section}.{key}": value for key, value in values.items()}


_CONFORMER = "frontend_params.conformer_params"
SIZES = {
    **{
        key: f"{_CONFORMER}.{key}"
        for key in ("attention_dim", "attention_heads", "linear_units", "num_blocks")
    },
    "cnn_module_kernel": f"{_CONFORMER}.cnn_module_kernel",
    "generator_channels": "generator_params.channels",
    "upsample_scales": "generator_params.upsample_scales",
    "resblock_kernel_sizes": "generator_params.resblock_kernel_sizes",
    "resblock_dilations": "generator_params.resblock_dilations",
}

FIXED_IN_GENERATOR = {
    "generator_type": "BigVGAN",
    **_below(
        "generator_params",
        resblock=("1", 1),
        nonlinear_activation="snakebeta-condition",
        snake_logscale=True,
        kernel_size=7,
        out_channels=1,
    ),
    **_below(
        _CONFORMER,
        normalize_before=True,
        macaron_style=True,
        use_cnn_module=True,
        concat_after=False,
        pos_enc_layer_type="rel_pos",
        selfattention_layer_type="rel_selfattn",
        activation_type="swish",
        positionwise_layer_type="conv1d",
        positionwise_conv_kernel_size=3,
    ),
}

_LEAKY = {
    "nonlinear_activation": "LeakyReLU",
    "nonlinear_activation_params": {"negative_slope": 0.1},
}
FIXED_IN_DISCRIMINATORS = {
    "discriminator_type": "HiFiGANMultiScaleMultiPeriodDiscriminator",
    **_below(
        "discriminator_params",
        scale_downsample_pooling="AvgPool1d",
        scale_downsample_pooling_params={"kernel_size": 4, "stride": 2, "padding": 2},
    ),
    **_below(
        "discriminator_params.scale_discriminator_params",
        downsample_scales=[4, 4, 4, 4, 1],
        **_LEAKY,
    ),
    **_below(
        "discriminator_params.period_discriminator_params",
        downsample_scales=[3, 3, 3, 3, 1],
        **_LEAKY,
    ),
}

_NORMS = ("norm_ff_macaron", "norm_mha", "norm2", "norm_conv", "norm_ff", "norm_final")
_PARTS = {
    "encoder1.embed": "embed",
    "encoder1": "first_stack",
    "hidden_proj": "between",
    "encoder2": "second_stack",
    "mel_proj": "to_mel",
    "decoders": "blocks",
    "after_norm": "norm",
    **{name: f"norms.{place}" for place, name in enumerate(_NORMS)},
    "feed_forward_macaron": "first_feed_forward",
    "feed_forward": "second_feed_forward",
    "w_1": "widen",
    "w_2": "narrow",
    "self_attn": "self_attention",
    "src_attn": "prompt_attention",
    "linear_q": "query",
    "linear_k": "key",
    "linear_v": "value",
    "linear_out": "out",
    "linear_pos": "distance",
    "pos_bias_u": "content_bias",
    "pos_bias_v": "distance_bias",
    "conv_module": "convolution",
    "pointwise_conv1": "gated",
    "depthwise_conv": "depthwise",
    "pointwise_conv2": "out",
    "backend": "vocoder",
    "conv_pre": "first",
    "activation_post": "activation",
    "conv_post": "last",
    "act.alpha": "log_alpha",
    "act.beta": "log_beta",
    "act.condition_alpha_prenet": "condition",
}


def generator_rules(kernels: int) -> dict[str, Any]:
    """Return the rules for `renamed`. The original lists `kernels` blocks for each stage."""
    return {
        r"prompt_prenet\.conv_layers\.(\d+)\.0\.": r"prenet.\1.conv.",
        r"prompt_prenet\.conv_layers\.(\d+)\.2\.": r"prenet.\1.norm.",
        r"prompt_prenet\.residual_proj\.(\d+)\.": r"prenet.\1.shortcut.",
        r"prompt_prenet\.": "prenet.0.",
        r"\.ups\.(\d+)\.0\.": r".stages.\1.upsample.",
        r"resblocks\.(\d+)": lambda at: "stages.{}.blocks.{}".format(*divmod(int(at[1]), kernels)),
        r"convs([12])\.(\d+)": lambda at: f"convs.{2 * int(at[2]) + int(at[1]) - 1}",
        **{rf"\b{theirs}\b": ours for theirs, ours in _PARTS.items()},
    }


def discriminator_rules(period_layers: int) -> dict[str, str]:
    return {
        r"^msd\.discriminators\.": "scales.",
        r"^mpd\.discriminators\.": "periods.",
        r"\.(?:layers|convs)\.(\d+)\.0\.": r".layers.\1.",
        r"\.output_conv\.": f".layers.{period_layers}.",
    }
