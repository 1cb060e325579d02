"""`conv_feature_layers`: a Python expression in the files of fairseq and WavLM, which run it."""

from __future__ import annotations

import ast

_MOST_LAYERS = 100


def parse_conv_layers(text: str) -> list[tuple[int, int, int]]:
    """Lists of (channels, kernel, stride), which may be added and repeated."""
    return _layers(ast.parse(text.strip(), mode="eval").body)


def _layers(node: ast.expr) -> list[tuple[int, int, int]]:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        return _layers(node.left) + _layers(node.right)
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
        layers, times = _layers(node.left), int(ast.literal_eval(node.right))
        if len(layers) * times > _MOST_LAYERS:
            raise ValueError(f"conv_feature_layers names over {_MOST_LAYERS} layers")
        return layers * times
    return [(int(width), int(size), int(step)) for width, size, step in ast.literal_eval(node)]
