"""A task as `fairseq-train` sets it up to go on from a checkpoint."""

import functools

from fairseq import tasks

from tests.support import task_from_flags


@functools.cache
def _config(flags):
    return task_from_flags(".", *flags.split())[1]  # takes over a second


def continuing(flags, data, checkpoint, *, finetune=False):
    """The task and the run's config. Resuming needs the name `checkpoint_last.pt`."""
    config = _config(flags)
    config.task.data = str(data)
    config.checkpoint.save_dir = str(data if finetune else checkpoint.parent)
    config.checkpoint.finetune_from_model = str(checkpoint) if finetune else None
    return tasks.setup_task(config.task), config
