"""The simulation refuses what CUDA refuses. `make test-gpu` holds real GPUs to the same cases."""

import pytest
import torch
from torch import nn

from fairseq_speech_ext.data.draws import keyed_global_state
from fairseq_speech_ext.masked_set.model import flow
from fairseq_speech_ext.vec2wav.model import conformer
from tests.gpu.hardware import IS_REAL, gpus
from tests.gpu.trainers import start

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore:amp_C fused kernels")]

REFUSED = {
    "sum": lambda x: x + torch.ones(3),
    "sum with a result": lambda x: (2 * x).T[0].exp() + torch.ones(3),
    "layer": lambda x: nn.Linear(3, 3)(x),
    "stacked number": lambda x: torch.stack([x.sum(), torch.tensor(1.0)]),
    "mask": lambda x: x.masked_fill(torch.eye(3) > 0, 0),
    "index": lambda x: torch.ones(3)[x[0].long()],
    "in place": lambda x: torch.tensor(0.0).add_(x.sum()),
    "numpy": lambda x: x.numpy(),
    "generator": lambda x: torch.randn(3, device=x.device, generator=torch.Generator()),
}
WAITS = {
    "item": lambda x: x.sum().item(),
    "branch": lambda x: bool(x.isfinite().all()),
    "mask": lambda x: x[x > 0],
    "index from the CPU": lambda x: x[torch.arange(2)],
    "to the CPU": lambda x: x.cpu(),
    "from the CPU": lambda x: torch.ones(3).to(x.device),
    "from a number": lambda x: x.new_tensor(2.0),
}
RUNS_ON = {
    "number from the CPU": lambda x: x * torch.tensor(2.0),
    "filling a mask": lambda x: x.__setitem__(x > 0, 0),
    "pinned": lambda x: torch.ones(3).pin_memory().to(x.device, non_blocking=True) + x,
}


@pytest.mark.parametrize("case", REFUSED)
def test_mixing_devices_fails(case):
    REFUSED[case](torch.ones(3, 3))
    with gpus(), pytest.raises((RuntimeError, TypeError), match=r"device|cpu"):
        REFUSED[case](torch.ones(3, 3, device="cuda"))


@pytest.mark.parametrize("case", [*WAITS, *RUNS_ON])
def test_what_waits_for_the_gpu(case):
    call = {**WAITS, **RUNS_ON}[case]
    with gpus() as simulation:
        x = torch.eye(3, device="cuda") @ torch.ones(3, 3, device="cuda")
        if IS_REAL:
            has_waited = really_waits(call, x)
        else:
            call(x)
            has_waited = bool(simulation.stalls)
    assert has_waited == (case in WAITS)


def really_waits(call, x):
    torch.cuda.set_sync_debug_mode("error")
    try:
        call(x)
    except RuntimeError as error:
        return "synchronizing" in str(error)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return False


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "module", "name"),
    [("vec2wav", conformer, "distance_codes"), ("masked_set", flow, "_interleave")],
)
def test_a_tensor_that_a_model_leaves_on_the_cpu_fails_its_update(
    data, monkeypatch, model, module, name
):
    right = getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given: torch.zeros(right(*given).shape))
    with gpus(), pytest.raises(RuntimeError, match="same device"):
        training = start(model, data(model))
        training.update(training.batches()[0])


def test_a_key_seeds_a_gpu_that_is_not_the_current_one_and_puts_its_state_back():
    def draw(key):
        with keyed_global_state(key):
            return torch.rand(4, device=last).tolist()

    with gpus():
        last = torch.cuda.device_count() - 1
        before = torch.cuda.get_rng_state(last)
        assert draw(1) == draw(1) != draw(2)
        assert torch.equal(torch.cuda.get_rng_state(last), before)
