"""Two simulated GPUs, for a torch that has none.

Tensors on `meta` have no values, so no step that looks at a length could run on them. Here a CUDA
tensor is a CPU tensor whose storage is marked, and every call of torch is held to CUDA's rules.
The arithmetic stays the CPU's: this says nothing of CUDA's kernels, memory or speed.
"""

import sys
import threading
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

CPU = torch.device("cpu")


def _names(text):
    return frozenset(text.split())


_READS = _names("item tolist equal allclose __bool__ __int__ __float__ __index__ __contains__")
_SIZED_BY_VALUES = _names("nonzero argwhere masked_select masked_scatter unique unique_consecutive")
_INDEXING = _names("__getitem__ __setitem__ index_put index_put_")
_MOVES = _names("to cpu cuda type_as copy_")
_FROM_DATA = _names("tensor as_tensor new_tensor")
_NO_CPU_SCALARS = _names("cat stack")
_TAKE_CPU_TENSORS = _names("view_as expand_as data _parse_to _has_compatible_shallow_copy_type")
_RANDOM = _names(
    "rand randn randint randperm rand_like randn_like normal_ uniform_ bernoulli bernoulli_ "
    "multinomial dropout multi_head_attention_forward"
)
_LAYERS = _names("linear conv1d conv2d conv3d conv_transpose1d matmul __matmul__ backward")


class Upload(NamedTuple):
    bytes: int
    is_direct: bool
    """From dense, pinned memory and without waiting. Any other goes through a buffer."""


class SimulatedGpus(TorchFunctionMode):
    """`uploads` lists the copies to a GPU. `stalls` names the lines that waited for queued layers.

    A wait before the first layer of a step is no stall: the GPU has nothing to finish yet.
    """

    def __init__(self):
        super().__init__()
        self.current = 0
        self.generators = [torch.Generator() for _ in range(2)]
        self.forget()

    def forget(self):
        self.uploads, self.stalls, self._is_busy = [], [], False

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        if name in ("__get__", "__set__"):
            name = getattr(function.__self__, "__name__", name)
        if name in ("device", "is_cuda", "is_cpu") and args and isinstance(args[0], Tensor):
            device = _place(args[0])
            return device if name == "device" else name == f"is_{device.type}"
        if name in _MOVES:
            return self._move(function, name, args, kwargs)
        if name == "is_pinned":
            return _is_pinned(args[0])
        if name == "pin_memory":
            return _mark(torch.empty_strided(args[0].shape, args[0].stride(), dtype=args[0].dtype)
                         .copy_(args[0]), pinned=True)  # fmt: skip
        if kwargs.pop("pin_memory", False):
            return _mark(function(*args, **kwargs), pinned=True)
        if name in _TAKE_CPU_TENSORS:
            return function(*args, **kwargs)

        tensors = list(_tensors([*args, *kwargs.values()]))
        device = self._common_device(name, args, tensors)
        if name in _FROM_DATA:
            data = args[name == "new_tensor"]
            if name == "as_tensor" and isinstance(data, Tensor):
                return self._move(Tensor.to, "to", args, kwargs) if kwargs else data
            if name == "tensor" and isinstance(data, list) and device != CPU:
                self._wait()
                device = CPU
        if kwargs.get("device") is not None:
            device = self._resolve(kwargs["device"])
            kwargs["device"] = CPU if device.type == "cuda" else device
        if device.type != "cuda":
            return function(*args, **kwargs)

        _refuse_what_cuda_refuses(name, args, kwargs)
        if name in _READS or name in _SIZED_BY_VALUES or _index_waits(name, args):
            self._wait()
        self._is_busy |= name in _LAYERS
        with self._drawing_on(device) if name in _RANDOM else nullcontext():
            result = function(*args, **kwargs)
        if name in _FROM_DATA:
            self._wait()
            result = result.clone()  # or it might share an array's memory
        for tensor in _tensors([result]):
            _mark(tensor, gpu=device)
        return result

    def _common_device(self, name, args, tensors):
        found = {_place(tensor) for tensor in tensors}
        if len(found) < 2:
            return found.pop() if found else CPU
        if name in _INDEXING:  # the index may stay on the CPU
            indices = list(_tensors(args[1:2]))
            tensors = [t for t in tensors if _place(t) != CPU or all(t is not i for i in indices)]
            found = {_place(args[0])}
        elif name == "ctc_loss":  # and so may targets and lengths
            return _place(args[0])
        else:
            if name == "multi_head_attention_forward":  # fairseq's empty stand-in for a weight
                tensors = [tensor for tensor in tensors if tensor.numel()]
            found = {_place(args[0])} if name.endswith("_") and name[0] != "_" else set()
        found |= {
            _place(t) for t in tensors if t.ndim or _place(t) != CPU or name in _NO_CPU_SCALARS
        }
        if len(found) > 1:
            places = " and ".join(sorted(map(str, found)))
            raise RuntimeError(f"Expected all tensors on the same device, but {name} got {places}")
        return found.pop()

    def _move(self, function, name, args, kwargs):
        source, *others = args[1::-1] if name == "copy_" else args
        origin, waits = _place(source), not kwargs.get("non_blocking")
        if name == "cpu":
            target, dtype = CPU, None
        elif name == "cuda":
            target, dtype = self._resolve(others[0] if others else "cuda"), None
        elif others and isinstance(others[0], Tensor):
            target, dtype = _place(others[0]), others[0].dtype
        else:
            options = {key: value for key, value in kwargs.items() if key in ("device", "dtype")}
            given = [*others, *options.values()]
            dtype = next((each for each in given if isinstance(each, torch.dtype)), None)
            named = [each for each in given if type(each) in (str, int, torch.device)]
            target = self._resolve(named[0]) if named else origin
        if "cuda" not in (origin.type, target.type):
            return function(*args, **kwargs)
        if origin == CPU:
            is_dense = source.permute(
                *np.argsort(source.stride())[::-1].tolist() or [()]
            ).is_contiguous()
            self.uploads.append(
                Upload(source.nbytes, is_dense and _is_pinned(source) and not waits)
            )
        if origin != target and waits:
            self._wait()
        if name == "copy_":
            return function(*args, **kwargs)
        result = source.to(
            dtype or source.dtype, copy=origin != target or kwargs.get("copy", False)
        )
        return result if target == CPU else _mark(result, gpu=target)

    def _resolve(self, device):
        device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
        if device.type != "cuda":
            return device
        index = self.current if device.index is None else device.index
        if index >= len(self.generators):
            raise RuntimeError("CUDA error: invalid device ordinal")
        return torch.device("cuda", index)

    def _wait(self):
        frame = sys._getframe()
        while self._is_busy and frame is not None:
            module = frame.f_globals.get("__name__", "")
            if module != __name__ and not module.startswith("torch."):
                self.stalls.append(f"{module}.{frame.f_code.co_name}")
                self._is_busy = False
            frame = frame.f_back

    @contextmanager
    def _drawing_on(self, device):
        own, cpu = self.generators[device.index], torch.get_rng_state()
        torch.set_rng_state(own.get_state())
        try:
            yield
        finally:
            own.set_state(torch.get_rng_state())
            torch.set_rng_state(cpu)

    def as_torch_cuda(self):
        """What stands in for the names of `torch.cuda`."""

        def generator(device="cuda"):
            return self.generators[self._resolve(device).index]

        def set_device(device):
            self.current = self._resolve(device).index

        card = SimpleNamespace(name="simulated", major=8, minor=0, total_memory=1 << 30)
        return {
            "is_available": lambda: True,
            "is_initialized": lambda: True,
            "is_current_stream_capturing": lambda: False,
            "device_count": lambda: len(self.generators),
            "current_device": lambda: self.current,
            "set_device": set_device,
            "default_generators": tuple(self.generators),
            "manual_seed": lambda seed: generator().manual_seed(seed),
            "manual_seed_all": lambda seed: [each.manual_seed(seed) for each in self.generators],
            "get_rng_state": lambda device="cuda": generator(device).get_state(),
            "set_rng_state": lambda state, device="cuda": generator(device).set_state(state),
            "get_device_properties": lambda _: card,
            "get_device_capability": lambda _=None: (card.major, card.minor),
            "max_memory_allocated": lambda: 0,
            "reset_peak_memory_stats": lambda: None,
            "empty_cache": lambda: None,
            "synchronize": lambda: None,
        }


@contextmanager
def simulated_gpus():
    gpus, autocast, run = SimulatedGpus(), torch.autocast.__init__, threading.Thread.run

    def autocast_on_the_cpu(self, device_type, dtype=None, *args, **kwargs):
        if device_type == "cuda":
            device_type, dtype = "cpu", dtype or torch.float16
        autocast(self, device_type, dtype, *args, **kwargs)

    def run_with_gpus(thread):
        with gpus:
            run(thread)

    with pytest.MonkeyPatch.context() as patch:
        for name, value in gpus.as_torch_cuda().items():
            patch.setattr(torch.cuda, name, value)
        patch.setattr(torch.autocast, "__init__", autocast_on_the_cpu)
        patch.setattr(threading.Thread, "run", run_with_gpus)  # a mode belongs to one thread
        with gpus:
            yield gpus


def _refuse_what_cuda_refuses(name, args, kwargs):
    if name in ("numpy", "__array__"):
        raise TypeError("can't convert cuda device type tensor to numpy")
    if kwargs.get("generator") is not None:
        raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
    if torch.are_deterministic_algorithms_enabled() and _adds_in_any_order(name, args, kwargs):
        raise RuntimeError(f"the gradient of {name} does not have a deterministic implementation")


def _adds_in_any_order(name, args, kwargs):
    """Those of the list in `torch.use_deterministic_algorithms` that speech models meet."""
    if not (torch.is_grad_enabled() and any(each.requires_grad for each in _tensors(args))):
        return False
    if name == "pad":
        return "reflect" in (*args[2:], kwargs.get("mode"))
    if name == "stft":
        return kwargs.get("center", True)
    if name == "adaptive_avg_pool2d":
        return args[1] != 1  # that is a mean
    return name in ("ctc_loss", "avg_pool3d", "adaptive_max_pool2d", "grid_sample", "cumsum")


def _index_waits(name, args):
    """A mask must be counted, unless it only fills in a number. A CPU's index must be copied."""
    if name not in _INDEXING:
        return False
    parts = args[1] if isinstance(args[1], tuple) else (args[1],)
    fills = name == "__setitem__" and not isinstance(args[2], Tensor)
    return any(
        (_place(part) == CPU and part.ndim) or (part.dtype == torch.bool and not fills)
        if isinstance(part, Tensor)
        else isinstance(part, (list, np.ndarray))
        for part in parts
    )


def _tensors(values):
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, (list, tuple)):
            yield from _tensors(value)


def _place(tensor):
    if tensor.layout != torch.strided:  # no storage to mark; only Griffin-Lim has such, on the CPU
        return tensor.device
    return getattr(tensor.untyped_storage(), "gpu", tensor.device)


def _is_pinned(tensor):
    return getattr(tensor.untyped_storage(), "pinned", False)


def _mark(tensor, **marks):
    vars(tensor.untyped_storage()).update(marks)
    return tensor
