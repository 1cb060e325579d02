"""Stand-ins for the files that vec2wav 2.0's authors publish."""

import copy
import dataclasses
from argparse import Namespace

import torch
import yaml
from fairseq.logging.meters import AverageMeter
from fairseq.models.wav2vec.wav2vec import Wav2VecConfig, Wav2VecModel

from tests.golden import weights

LAYERS = "[(8, 10, 5), (8, 8, 4)] + [(8, 4, 2)] * 3"

CONFIG = {
    "sampling_rate": 24000,
    "hop_size": 240,
    "num_mels": 80,
    "prompt_net_type": "Conv1d",
    "vq_codebook": "/gone/codebook.npy",
    "frontend_params": {
        "vqvec_channels": 8,
        "prompt_channels": 32,
        "conformer_params": {
            "attention_dim": 4,
            "attention_heads": 2,
            "linear_units": 6,
            "num_blocks": 1,
            "cnn_module_kernel": 3,
        },
    },
    "generator_params": {
        "channels": 4,
        "upsample_scales": [16, 15],
        "upsample_kernel_sizes": [32, 30],
        "resblock_kernel_sizes": [3],
        "resblock_dilations": [[2]],
    },
}


def save_quantiser(path, old=False, **settings):
    config = Wav2VecConfig(conv_feature_layers=LAYERS, conv_aggregator_layers="[(8, 2, 1)]")
    fixed = {"vq_type": "kmeans", "vq_groups": 2, "vq_vars": 5, "infonce": True}
    config = dataclasses.replace(config, **{**fixed, **settings})
    model, saved = Wav2VecModel(config).eval(), dataclasses.asdict(config)
    state = {"cfg": {"model": saved}}
    if old:
        state = {"args": Namespace(**saved, arch="wav2vec"), "extra_state": [AverageMeter()]}
    torch.save({**state, "model": model.state_dict()}, path)
    return model


def write_checkpoint(folder, config, **networks):
    (folder / "config.yml").write_text(yaml.dump(config))
    torch.save({"model": networks, "steps": 7}, folder / "generator.ckpt")
    return folder / "generator.ckpt"


def changed(config, key, value):
    """A copy with another value under a dotted key."""
    section = config = copy.deepcopy(config)
    *parents, last = key.split(".")
    for parent in parents:
        section = section[parent]
    section[last] = value
    return config


def small_generator():
    """The weights for `CONFIG`, for tests that must run without the golden data."""
    biased = {"prompt_prenet": [4, 32, 5], "hidden_proj": [4, 4], "mel_proj": [80, 4]}
    biased |= {"encoder1.embed.0": [4, 8], "encoder1.embed.1": [4]}
    block = {f"norm{name}": [4] for name in ["_ff_macaron", "_mha", "2", "_conv", "_ff", "_final"]}
    for name in "feed_forward", "feed_forward_macaron":
        block |= {f"{name}.w_1": [6, 4, 3], f"{name}.w_2": [4, 6, 3]}
    for name in "self_attn", "src_attn":
        block |= {f"{name}.linear_{part}": [4, 4] for part in ("q", "k", "v", "out")}
    convs = {"pointwise_conv1": [8, 4, 1], "depthwise_conv": [4, 1, 3], "norm": [4]}
    block |= {f"conv_module.{k}": v for k, v in {**convs, "pointwise_conv2": [4, 4, 1]}.items()}
    bare = {"self_attn.linear_pos.weight": [4, 4], "conv_module.norm.num_batches_tracked": []}
    bare |= {f"self_attn.pos_bias_{name}": [2, 2] for name in "uv"}
    bare |= {f"conv_module.norm.running_{name}": [4] for name in ("mean", "var")}
    shapes = {}
    for stack in "encoder1", "encoder2":
        biased[f"{stack}.after_norm"] = [4]
        biased |= {f"{stack}.decoders.0.{name}": shape for name, shape in block.items()}
        shapes |= {f"frontend.{stack}.decoders.0.{name}": shape for name, shape in bare.items()}
    biased = {f"frontend.{name}": shape for name, shape in biased.items()}

    normed = {"conv_pre": [4, 4, 7], "ups.0.0": [4, 2, 32], "ups.1.0": [2, 1, 30]}
    normed["conv_post"], snakes = [1, 1, 7], {"activation_post": 1}
    for stage, width in enumerate([2, 1]):
        normed |= {f"resblocks.{stage}.convs{n}.0": [width, width, 3] for n in (1, 2)}
        snakes |= {f"resblocks.{stage}.activations.{n}": width for n in (0, 1)}
    for name, shape in normed.items():
        parts = {"weight_v": shape, "weight_g": [shape[0], 1, 1], "bias": [shape["ups" in name]]}
        shapes |= {f"backend.{name}.{part}": each for part, each in parts.items()}
    for name, width in snakes.items():
        biased[f"backend.{name}.act.condition_alpha_prenet"] = [width, 32]
        shapes |= {f"backend.{name}.act.{part}": [width] for part in ("alpha", "beta")}
    for name, shape in biased.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return weights(shapes, gain=0.5)
