"""Updates, validation and resuming of every model on a GPU."""

import functools
import itertools
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from fairseq.modules import FairseqDropout
from torch.utils._pytree import tree_leaves

from fairseq_speech_ext import build_dataloader
from fairseq_speech_ext.api import GanTask
from fairseq_speech_ext.masked_set.model.criterion import SetElboCriterion
from fairseq_speech_ext.mel_conversion.model.frozen import AsrNetwork, F0Network
from fairseq_speech_ext.training.precision import in_precision
from tests.gpu.hardware import IS_REAL, cases, gpus
from tests.gpu.simulation import Upload
from tests.gpu.trainers import MODELS, PRECISIONS, start
from tests.support import assert_same

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:amp_C fused kernels")]

DTYPES = {"fp32": torch.float32, "fp16": torch.half, "amp": torch.half, "bf16": torch.bfloat16}
# A GPU's convolutions keep 10 bits even in float32.
TOLERANCES = {"fp32": 0.01 if IS_REAL else 1e-6, "fp16": 0.02, "amp": 0.02, "bf16": 0.08}
HALVED = [
    *[("masked_set", "bf16"), ("mel_conversion", "fp16")],
    *[("stop_prediction", "amp"), ("vec2wav", "bf16")],
]
RUNS = cases(itertools.product(MODELS, PRECISIONS), [*((m, "fp32") for m in MODELS), *HALVED])
TARGETS = {"masked_set": {"x"}, "mel_conversion": {"mel"}, "vec2wav": {"audio", "mel"}}


@contextmanager
def same_noise_everywhere(model):
    """A GPU's generator gives other numbers than the CPU's."""
    for module in model.modules():
        if isinstance(module, (torch.nn.Dropout, FairseqDropout)):
            module.p = 0.0
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.nn.functional, "dropout", lambda x, *_, **__: x)
        patch.setattr(
            torch, "randn_like", lambda x, **_: torch.randn(x.shape).to(x, non_blocking=True)
        )
        yield


def first_update(training, simulation=None):
    """What happens in one update and the validation after it."""
    seen = SimpleNamespace(dtypes=set(), batch=training.batches()[0])
    seen.is_pinned = all(x.is_pinned() for x in tree_leaves(seen.batch) if torch.is_tensor(x))
    for module in training.model.modules():
        if isinstance(module, torch.nn.Linear):
            module.register_forward_hook(lambda _, __, output: seen.dtypes.add(output.dtype))
    criterion, given = training.trainer.get_criterion(), []
    criterion.register_forward_pre_hook(lambda _, arguments: given.append(arguments[1]))
    with same_noise_everywhere(training.model):
        if simulation:
            simulation.forget()
        seen.losses = [training.update(seen.batch)]
        if simulation:
            seen.stalls, seen.uploads = list(simulation.stalls), list(simulation.uploads)
        seen.losses.append(training.validate(training.batches("valid")[0]))
    seen.given = given[0]
    return seen


@pytest.fixture(scope="module")
def on_cpu(data):
    return functools.cache(lambda model: first_update(start(model, data(model), cpu=True)))


@pytest.fixture(scope="module")
def on_gpu(data):
    @functools.cache
    def run(model, precision):
        workers = 2 if IS_REAL else int(model in TARGETS)
        with gpus() as simulation, pytest.MonkeyPatch.context() as patch:
            # In bf16, oneDNN now and then gives NaN as the gradient for frames of one pixel.
            patch.setattr(torch.backends.mkldnn, "enabled", precision != "bf16")
            training = start(model, data(model), precision=precision, workers=workers)
            assert all(each.is_cuda for each in training.model.parameters())
            seen, task = first_update(training, simulation), training.trainer.task
            if isinstance(task, GanTask):
                valid = task.dataset("valid")
                seen.examples = task.example_outputs(training.model, valid.collater([valid[0]]))
            return seen

    return run


@pytest.mark.gpu
@pytest.mark.parametrize(("model", "precision"), RUNS)
def test_pinned_batches_give_the_losses_of_the_cpu(on_cpu, on_gpu, model, precision):
    seen = on_gpu(model, precision)
    assert seen.is_pinned and DTYPES[precision] in seen.dtypes
    assert seen.losses == pytest.approx(on_cpu(model).losses, rel=TOLERANCES[precision])


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("model", "precision"), [run for run in RUNS if run[0] in TARGETS and "16" in run[1]]
)
def test_inputs_are_rounded_and_targets_are_not(on_gpu, model, precision):
    seen = on_gpu(model, precision)
    made, given = ({**batch, **batch["net_input"]} for batch in (seen.batch, seen.given))
    floats = {key for key, x in made.items() if torch.is_tensor(x) and x.is_floating_point()}
    assert {given[key].dtype for key in floats - TARGETS[model]} == {DTYPES[precision]}
    for key in TARGETS[model]:
        assert_same(given[key].cpu(), made[key])


@pytest.mark.gpu
@pytest.mark.parametrize("run", [r for r in RUNS if r[0] in ("mel_conversion", "vec2wav")], ids=str)
def test_the_gans_make_their_validation_examples(on_gpu, run):
    samples = on_gpu(*run).examples["generated"].samples
    assert np.isfinite(samples).all() and samples.any()


def test_a_set_model_of_your_own_gets_the_frames_in_its_precision(data):
    batch = next(iter(build_dataloader(data("masked_set").load(), batch_size=2)))
    layer = torch.nn.Linear(6, 1).half()

    def model(x, b, m):
        return dict.fromkeys(("log_likelihood", "row_kl", "set_kl"), layer(x * b)[..., 0])

    criterion = SetElboCriterion({}, None)
    assert criterion(model, in_precision(torch.half, criterion, batch))[0].isfinite()


@pytest.mark.parametrize("model", MODELS)
def test_each_tensor_of_a_batch_crosses_once_from_its_pinned_memory(on_gpu, model):
    seen = on_gpu(model, "fp32")
    stored = [x.untyped_storage().nbytes() for x in tree_leaves(seen.batch) if torch.is_tensor(x)]
    assert seen.uploads[: len(stored)] == [Upload(size, is_direct=True) for size in stored]


def test_the_masks_of_sets_cross_as_one_value_for_each_row(on_gpu):
    seen = on_gpu("masked_set", "bf16")
    sets, rows, width = seen.batch["net_input"]["x"].shape
    ids, frames, mask = 8 * sets, 4 * sets * rows * width, 4 * sets * rows
    assert [upload.bytes for upload in seen.uploads[:4]] == [ids, frames, mask, mask]
    assert seen.given["net_input"]["b"].stride(-1) == 0


def test_they_stay_as_small_in_a_loop_of_your_own(data):
    with gpus() as simulation:
        batch = next(iter(build_dataloader(data("masked_set").load(), batch_size=2)))
        mask = batch["net_input"]["b"]
        for moved in (mask.to("cuda", non_blocking=True), mask.cuda()):
            assert moved.is_cuda and torch.equal(moved.cpu(), mask)
    assert [upload.bytes for upload in simulation.uploads] == [2 * 16 * 4] * 2


@pytest.mark.parametrize("model", MODELS)
def test_a_step_waits_for_the_gpu_only_where_it_must(on_gpu, model):
    later_phase = ["training.model.sum_logs"]  # the log, after the backward pass
    finite_audio = ["vec2wav.model.criterion._require_finite"]
    needed = {"mel_conversion": 3 * later_phase, "vec2wav": 2 * finite_audio + later_phase}
    stalls = [line.partition(".") for line in on_gpu(model, "fp32").stalls]
    assert [place for owner, _, place in stalls if owner != "fairseq"] == needed.get(model, [])
    assert 1 <= sum(owner == "fairseq" for owner, _, _ in stalls) <= 2  # its gradient norm, its CTC


@pytest.mark.gpu
@pytest.mark.parametrize("model", cases(sorted({*MODELS} - {"av_hubert_ctc"}), ["vec2wav"]))
def test_with_deterministic_a_resumed_run_ends_with_the_same_bits(data, model, tmp_path):
    path = str(tmp_path / "checkpoint.pt")
    with gpus():
        torch.cuda.set_device(torch.cuda.device_count() - 1)
        left_alone, resumed = (start(model, data(model), "--deterministic") for _ in range(2))
        first, second, *_ = left_alone.batches()
        left_alone.update(first)
        left_alone.save(path)
        resumed.trainer.load_checkpoint(path)
        assert left_alone.update(second) == resumed.update(second)
        assert_same(left_alone.weights(), resumed.weights())
        torch.cuda.set_device(0)


@pytest.mark.gpu
def test_ctc_says_that_it_cannot_be_deterministic(data):
    with gpus(), pytest.raises(RuntimeError, match=r"ctc_loss.* not have a deterministic"):
        training = start("av_hubert_ctc", data("av_hubert_ctc"), "--deterministic")
        training.update(training.batches()[0])


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:PyTorch was compiled without cuDNN")
@pytest.mark.parametrize("precision", cases(PRECISIONS, ["fp32"]))
def test_the_frozen_networks_of_mel_conversion_pass_gradients(data, tmp_path, precision):
    torch.save({"net": F0Network().state_dict()}, tmp_path / "f0")
    torch.save({"model": AsrNetwork().state_dict()}, tmp_path / "asr")
    flags = "--F0-path", tmp_path / "f0", "--ASR-path", tmp_path / "asr", "--batch-size", 1
    with gpus():
        training = start(
            "mel_conversion", data("mel_conversion"), *flags, "--deterministic", precision=precision
        )
        weight = next(training.model.generator.F0_conv.parameters())
        before = weight.clone()
        training.update(training.batches()[0])
        assert weight.isfinite().all() and not torch.equal(weight, before)
