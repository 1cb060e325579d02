"""fairseq's own commands. The simulation does not reach them, so without GPUs they use CPUs."""

from pathlib import Path

import numpy as np
import pytest
import torch

from tests.gpu.hardware import IS_REAL, cases
from tests.gpu.trainers import write_data
from tests.miniature import TASKS
from tests.runs.watching import watch
from tests.support import USER_DIR, logged, run

pytestmark = [pytest.mark.gpu, pytest.mark.slow]

# For each model, its tiny preset and then those of full size.
PRESETS = {
    "av_hubert_pretraining": ("av_hubert_tiny", "av_hubert_base", "av_hubert_large"),
    "av_hubert_ctc": ("av_hubert_ctc_tiny", "av_hubert_ctc_base", "av_hubert_ctc_large"),
    "av_hubert_seq2seq": tuple(f"av_hubert_seq2seq_{size}" for size in ("tiny", "base", "large")),
    "masked_set": ("set_expander_tiny", "set_expander"),
    "mel_conversion": ("stargan_v2_vc_tiny", "stargan_v2_vc"),
    "stop_prediction": ("stop_predictor_tiny", "stop_predictor"),
    "vec2wav": ("vec2wav_tiny", "vec2wav"),
}
# Only the second half is timed: by then the batches that were read ahead are used up.
UPDATES = 50 if IS_REAL else 4


@pytest.mark.parametrize("task", cases(TASKS, ["masked_set"]))
def test_two_ranks_hold_equal_weights_though_one_runs_short(miniatures, tmp_path, task):
    if IS_REAL and torch.cuda.device_count() < 2:
        pytest.skip("NCCL needs two GPUs")
    launcher = {"spawn": True} if IS_REAL and TASKS.index(task) % 2 else {"ranks": 2}
    flags = "--max-update", 5, "--num-workers", 2 * IS_REAL
    done = watch(miniatures(task), tmp_path, *flags, **launcher, cpu=not IS_REAL, fresh=IS_REAL)
    first, second = ([step["weights"] for step in steps] for steps in done.by_rank)
    assert first == second and len(set(first)) > 5 and done.steps("dummy", 1)
    assert f"'distributed_backend': '{'nccl' if IS_REAL else 'gloo'}'" in done.output


@pytest.mark.parametrize("model", cases(PRESETS, ["masked_set"]))
def test_the_presets_train_and_their_speed_is_shown(model, tmp_path, capsys):
    data = write_data(model, tmp_path / "data", full_size=True).data
    for preset in PRESETS[model][1:] if IS_REAL else PRESETS[model][:1]:
        output = run(
            *("fairseq-hydra-train", "--config-dir", USER_DIR / "conf", "--config-name", preset),
            *(f"common.user_dir='{Path(__file__).with_name('stopwatch')}'", f"task.data='{data}'"),
            *(f"checkpoint.save_dir='{tmp_path}'", "checkpoint.no_save=true"),
            *("task.mix_weights=[200]", "dataset.disable_validation=true"),
            *(f"common.cpu={not IS_REAL}", "distributed_training.distributed_world_size=1"),
            f"optimization.max_update={UPDATES}",
            env={"STOPWATCH_FILE": str(tmp_path / preset)},
            fresh=IS_REAL,
        )
        assert logged(output, "train_num_updates") == [UPDATES]
        assert np.isfinite(logged(output, "train_loss")).all()
        asked, given = np.loadtxt(tmp_path / preset)[UPDATES // 2 :].T
        step, waiting = np.diff(asked).mean(), (given - asked)[:-1].mean()
        assert 0 < waiting < step
        with capsys.disabled():
            print(f"\n{preset}: {1000 * step:.0f} ms a step, {waiting / step:.0%} waiting for data")
