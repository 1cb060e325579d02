"""A user dir whose job has SLURM requeue it, once, in the update after the third."""

import os
import subprocess
import time

from fairseq_speech_ext.training.registry import task_class

_task = task_class("vec2wav")
_train_step = _task.train_step


def _interrupted_step(self, sample, model, criterion, optimizer, update_num, ignore_grad):
    if update_num == 3 and os.environ["RANK"] == "1" and "SLURM_RESTART_COUNT" not in os.environ:
        subprocess.run(["scontrol", "requeue", os.environ["SLURM_JOB_ID"]], check=True)
        time.sleep(600)
    return _train_step(self, sample, model, criterion, optimizer, update_num, ignore_grad)


_task.train_step = _interrupted_step
