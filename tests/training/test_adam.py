"""The fused Adam beside fairseq's own."""

import pytest
import torch
from fairseq.optim.adam import Adam

from tests.gpu.hardware import gpus
from tests.gpu.trainers import start, write_data
from tests.support import assert_same


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_data("stop_prediction", tmp_path_factory.mktemp("data"))


@pytest.fixture(autouse=True)
def on_a_gpu():
    with gpus():  # fairseq's fp16 needs one
        yield


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:amp_C fused kernels")
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_it_goes_on_from_a_checkpoint_of_fairseqs_adam_and_moves_alike(data, precision, tmp_path):
    old, new = (start("stop_prediction", data, precision=precision) for _ in range(2))
    old.trainer.cfg.optimizer = {"_name": "adam", "use_old_adam": True}
    batch = old.batches()[0]
    old.update(batch)
    old.save(path := str(tmp_path / "checkpoint.pt"))
    new.trainer.load_checkpoint(path)
    adams = [each.trainer.optimizer.optimizer for each in (old, new)]
    assert [type(adam) is Adam for adam in adams] == [True, False]
    assert_same(*(adam.state_dict()["state"] for adam in adams))

    for adam in adams:
        torch.manual_seed(0)
        group = adam.param_groups[0]
        group.update(lr=0.1, eps=0.5, weight_decay=0.1)  # large, so that each of them shows
        for weights in group["params"]:
            weights.data.normal_()
        for step in range(4):
            for place, weights in enumerate(group["params"]):
                weights.grad = torch.randn_like(weights) if (step + place) % 3 else None
            adam.step()
    torch.testing.assert_close(*(adam.param_groups[0]["params"] for adam in adams))
    torch.testing.assert_close(*(adam.state_dict()["state"] for adam in adams))
