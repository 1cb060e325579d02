"""What the originals' own code gave, and the rule that makes the weights and inputs it ran with.

Each folder in ../shared/golden stores shapes and results, but no weights: a name seeds its values.
"""

import json
import zlib

import numpy as np
import torch

from tests.support import shared


def normal(name, shape):
    """float64 values that depend on the name alone."""
    return np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)


def weight(name, shape, gain=1.0):
    """The value under this key of the original. `gain` is the mean of weight norm's lengths."""
    z = normal(name, shape)
    if name.endswith(("num_batches_tracked", "_float_tensor")):
        return torch.zeros(shape, dtype=torch.long if name.endswith("tracked") else torch.float)
    if name.endswith("running_var"):
        values = 1 + 0.25 * abs(z)
    elif name.endswith("weight_g"):
        values = gain * (1 + 0.1 * z)
    elif len(shape) >= 2:
        values = z / np.sqrt(np.prod(shape[1:]))
    elif name.endswith(("relu1.weight", "relu2.weight", "frontend3D.2.weight")):
        values = 0.25 + 0.05 * z  # the slopes of AV-HuBERT's PReLUs
    else:
        values = 1 + 0.1 * z if name.endswith(".weight") else 0.1 * z
    return torch.tensor(values, dtype=torch.float32)


def weights(shapes, gain=1.0):
    """A state dict. Constants that the rule leaves out, such as filters, are the caller's job."""
    return {name: weight(name, shape, gain) for name, shape in shapes.items()}


class Golden:
    """One folder: `spec` is its model.json, and `golden[name]` a tensor of its model.npz.

    Skips the test where ../shared is absent.
    """

    def __init__(self, name):
        self.folder = shared(f"golden/{name}")
        self.spec = self.read_json("model.json")
        self._tolerance = self.spec["tolerance"]
        with np.load(self.folder / "model.npz") as arrays:
            self._arrays = dict(arrays)

    def read_json(self, name):
        return json.loads((self.folder / name).read_text())

    def __getitem__(self, name):
        return torch.tensor(self._arrays[name])

    def check(self, name, ours):
        torch.testing.assert_close(ours, self[name], atol=self._tolerance["atol"], rtol=0)

    def check_losses(self, ours, expected):
        found = {name: float(value.detach()) for name, value in ours.items()}
        torch.testing.assert_close(found, expected, atol=0, rtol=self._tolerance["losses_rtol"])

    def check_gradients(self, loss, networks, expected):
        """`networks` and `expected` hold a module and its gradient's L2 norm under each name."""
        for network in networks.values():
            network.zero_grad()
        loss.backward()
        found = {name: _gradient_norm(network) for name, network in networks.items()}
        rtol = self._tolerance["gradient_norms_rtol"]
        torch.testing.assert_close(found, expected, atol=0, rtol=rtol)


def _gradient_norm(network):
    gradients = [each.grad.flatten() for each in network.parameters() if each.grad is not None]
    return float(torch.cat(gradients).double().norm())
