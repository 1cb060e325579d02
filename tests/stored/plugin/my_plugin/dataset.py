import os
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from fairseq_speech_ext import DataError
from fairseq_speech_ext.core.config import SpeechTaskConfig, option
from fairseq_speech_ext.core.dataset import SpeechDataset
from fairseq_speech_ext.core.pack_reading import PackSpec, file_digest
from fairseq_speech_ext.dsp.mel import MelSpectrogram
from fairseq_speech_ext.formats.audio import read_audio
from fairseq_speech_ext.formats.table import read_table

RATE, FRAME_RATE = 16000, 100


@dataclass
class ClipsConfig(SpeechTaskConfig):
    classes: int = option(4, "number of labels", minimum=2)
    bands: int = option(40, "mel bands", minimum=1)
    max_frames: int = option(200, "longer clips are cropped", minimum=1)


class ClipsDataset(SpeechDataset):
    pack_name = "clips"

    def __init__(self, config, split, *, training):
        super().__init__(config, split, training=training)
        self.config = config
        self.manifest = os.path.join(config.data, f"{split}.tsv")
        rows = [self.parse(*row) for row in read_table(self.manifest, ["path", "seconds", "label"])]
        self.paths, seconds, self.labels = (np.array([row[n] for row in rows]) for n in range(3))
        self.keep_rows(self.manifest, len(rows), {"under 0.1 s": seconds < 0.1}, "Add longer ones.")
        frames = (seconds[self.rows] * FRAME_RATE).astype(np.int64) + 1
        self.sizes = np.minimum(frames, config.max_frames)
        self.mel = MelSpectrogram(RATE, 512, RATE // FRAME_RATE, 400, config.bands, 0, 8000, 2)
        self.open_pack()

    def parse(self, line, row):
        try:
            label = range(self.config.classes).index(int(row["label"]))
            return row["path"], float(row["seconds"]), label
        except ValueError as error:
            problem = f"found {row}, expected seconds and a label below {self.config.classes}"
            raise DataError(problem, path=self.manifest, line=line) from error

    def utt_id(self, index):
        return str(self.paths[self.rows[index]])

    def pack_spec(self):
        return PackSpec(["mel"], {"bands": self.config.bands}, {"tsv": file_digest(self.manifest)})

    def pack_item(self, index):
        samples = read_audio(os.path.join(self.config.data, self.utt_id(index)), RATE)
        return {"mel": np.log(self.mel(samples).T + 1e-6)}

    def load_item(self, index):
        mel, size = self.record(index)["mel"], self.sizes[index]
        start = self.draw(index, "crop").integers(max(len(mel) - size, 0) + 1)
        return {"mel": torch.tensor(mel[start : start + size])}

    def collate(self, items):
        mels = [item["mel"] for item in items]
        lengths = torch.tensor([len(mel) for mel in mels])
        return {
            "net_input": {"mels": pad_sequence(mels, batch_first=True), "lengths": lengths},
            "target": torch.tensor(self.labels[self.rows[[item["id"] for item in items]]]),
            "ntokens": len(items),
        }
