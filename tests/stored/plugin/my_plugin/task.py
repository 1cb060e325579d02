from pathlib import Path

from fairseq.tasks import register_task

from fairseq_speech_ext.core.task import SpeechTask

from .dataset import ClipsConfig, ClipsDataset


@register_task("clips", dataclass=ClipsConfig)
class ClipsTask(SpeechTask):
    config_class = ClipsConfig

    def build_dataset(self, split, *, training):
        return ClipsDataset(self.cfg, split, training=training)

    def find_splits(self):  # for `check` and `pack`
        return sorted(path.stem for path in Path(self.cfg.data).glob("*.tsv"))
