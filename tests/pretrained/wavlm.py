"""A small file in the layout of WavLM-Large.pt. At width 32 it is that of the golden results."""

import torch

from tests.golden import weights

CFG = {
    "extractor_mode": "layer_norm",
    "encoder_layers": 7,
    "encoder_embed_dim": 32,
    "encoder_ffn_embed_dim": 48,
    "encoder_attention_heads": 4,
    "activation_fn": "gelu",
    "layer_norm_first": True,
    "conv_feature_layers": "[(16,10,5)] + [(16,3,2)] * 4 + [(16,2,2)] * 2",
    "conv_bias": False,
    "normalize": True,
    "conv_pos": 16,
    "conv_pos_groups": 4,
    "relative_position_embedding": True,
    "num_buckets": 32,
    "max_distance": 40,
    "gru_rel_pos": True,
}


def write_wavlm(path, width=32):
    shapes = {
        "mask_emb": [width],
        "encoder.pos_conv.0.weight_g": [1, 1, 16],
        "encoder.pos_conv.0.weight_v": [width, width // 4, 16],
        "encoder.pos_conv.0.bias": [width],
        "encoder.layers.0.self_attn.relative_attention_bias.weight": [32, 4],
    }
    biased = {"layer_norm": [16], "post_extract_proj": [width, 16], "encoder.layer_norm": [width]}
    for index, kernel in enumerate([10, 3, 3, 3, 3, 2, 2]):
        layer = f"feature_extractor.conv_layers.{index}"
        shapes[f"{layer}.0.weight"] = [16, 16 if index else 1, kernel]
        biased[f"{layer}.2.1"] = [16]
    parts = {f"self_attn.{name}_proj": [width, width] for name in ("q", "k", "v", "out")}
    parts |= {"self_attn.grep_linear": [8, width // 4], "fc1": [48, width], "fc2": [width, 48]}
    parts |= {"self_attn_layer_norm": [width], "final_layer_norm": [width]}
    for index in range(7):
        shapes[f"encoder.layers.{index}.self_attn.grep_a"] = [1, 4, 1, 1]
        biased |= {f"encoder.layers.{index}.{name}": shape for name, shape in parts.items()}
    for name, shape in biased.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    torch.save({"cfg": {**CFG, "encoder_embed_dim": width}, "model": weights(shapes)}, path)
    return path
