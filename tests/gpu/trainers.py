"""fairseq's trainer for each of our models, in this process."""

import copy
import dataclasses
import functools

import torch
from fairseq import options, tasks
from fairseq.criterions import CRITERION_DATACLASS_REGISTRY
from fairseq.dataclass.configs import FairseqConfig
from fairseq.logging import metrics
from fairseq.models import MODEL_DATACLASS_REGISTRY
from fairseq.trainer import Trainer
from omegaconf import OmegaConf

from tests.miniature import TASKS, write_miniature

_RECOGNISER = (
    "--labels wrd --label-rate -1 --single-target --fine-tuning --pad-audio --stack-order-audio 4 "
    "--normalize --uint8-video --image-crop-size 16 --apply-mask --mask-prob 0.2 --mask-length 2 "
    "--optimizer adam --task av_hubert_pretraining --batch-size 3"
)
_RECOGNISERS = {
    "av_hubert_ctc": "--arch av_hubert_ctc_tiny --criterion ctc",
    "av_hubert_seq2seq": "--arch av_hubert_seq2seq_tiny --criterion cross_entropy --is-s2s",
}
_MORE_FLAGS = {
    "av_hubert_pretraining": "--image-crop-size 32",
    "mel_conversion": "--adv-cls-epoch 0 --con-reg-epoch 0",
    "vec2wav": "--generator-train-start-steps 0 --crop-max-frames 2",
}
MODELS = (*TASKS, *_RECOGNISERS)
PRECISIONS = ("fp32", "fp16", "amp", "bf16")


def write_data(model, folder, **options):
    """The miniature of the model's task, with transcripts for a recogniser."""
    if model not in _RECOGNISERS:
        return write_miniature(model, folder, **options)
    miniature = write_miniature("av_hubert_pretraining", folder, **options)
    for split in ("train", "valid"):
        rows = (folder / f"{split}.km").read_text().splitlines()
        (folder / f"{split}.wrd").write_text("".join(f"{row[:5]}\n" for row in rows))
    (folder / "dict.wrd.txt").write_text("".join(f"{word} 1\n" for word in range(5)))
    return miniature


class Training:
    def __init__(self, trainer):
        self.trainer, self.model = trainer, trainer.get_model()

    def batches(self, split="train"):
        trainer = self.trainer
        if split == "train":
            epoch = trainer.get_train_iterator(1).next_epoch_itr()
        else:
            trainer.task.load_dataset(split)
            epoch = trainer.get_valid_iterator(split).next_epoch_itr(shuffle=False)
        return list(epoch)

    def update(self, batch):
        """The loss."""
        with metrics.aggregate(new_root=True):
            return float(self.trainer.train_step([batch])["loss"])

    def validate(self, batch):
        with metrics.aggregate(new_root=True):
            return float(self.trainer.valid_step(batch)["loss"])

    def save(self, path):
        self.trainer.consolidate_optimizer()
        self.trainer.save_checkpoint(path, {"train_iterator": {"epoch": 1}})

    def weights(self):
        return {name: each.cpu().clone() for name, each in self.model.state_dict().items()}


def start(model, miniature, *flags, precision="fp32", cpu=False, workers=0):
    """As `fairseq-train` starts, on the current GPU unless `cpu`."""
    if model in _RECOGNISERS:
        own = f"{_RECOGNISER} {_RECOGNISERS[model]}".split()
    else:
        own = [*miniature.flags, *_MORE_FLAGS.get(model, "").split()]
    config = _config([str(miniature.data), *own, *map(str, flags)])
    config.checkpoint.save_dir = str(miniature.data)  # for crash.pt
    config.common.cpu, config.dataset.num_workers = cpu, workers
    if precision != "fp32":
        config.common[precision] = True
    torch.manual_seed(1)
    task = tasks.setup_task(config.task)
    built = task.build_model(config.model)
    config.model.base_layers = 0  # saving asks for it, and our plain config would answer None
    trainer = Trainer(config, task, built, task.build_criterion(config.criterion))
    task.begin_epoch(1, built)
    return Training(trainer)


def _config(flags):
    """fairseq's own way from flags to a config takes three seconds."""
    given = vars(options.parse_args_and_arch(options.get_training_parser(), flags))

    def section(name, registry):
        keys = [field.name for field in dataclasses.fields(registry[name])]
        return {**{key: given[key] for key in keys if given.get(key) is not None}, "_name": name}

    config = copy.deepcopy(_defaults())
    config.task = section(given["task"], tasks.TASK_DATACLASS_REGISTRY)
    config.model = section(given["arch"], MODEL_DATACLASS_REGISTRY)
    config.criterion = section(given["criterion"], CRITERION_DATACLASS_REGISTRY)
    config.optimizer = {"_name": given["optimizer"]}
    config.dataset.batch_size = given["batch_size"]
    return config


@functools.cache
def _defaults():
    plain = OmegaConf.to_container(OmegaConf.structured(FairseqConfig), enum_to_str=True)
    config = OmegaConf.create({**plain, "lr_scheduler": {"_name": "fixed"}})
    config.distributed_training.distributed_world_size = 1
    config.optimization.lr, config.common.fp16_init_scale = [1e-4], 1
    return config
