import os

from fairseq_speech_ext.core.show.pictures import Pictures
from fairseq_speech_ext.core.show.tracks import Example, Heatmap, Sound
from fairseq_speech_ext.formats.audio import read_audio

from .dataset import FRAME_RATE, RATE


class ClipsPictures(Pictures):
    def example(self, batch, row):
        inputs = batch["net_input"]
        mel = Heatmap("mel", inputs["mels"][row], FRAME_RATE, int(inputs["lengths"][row]))
        return Example([mel], {"label": str(int(batch["target"][row]))})

    def sounds(self, batch, row):
        path = os.path.join(self.config.data, batch["utt_id"][row])
        return {"whole clip": Sound(read_audio(path, RATE), RATE)}


PICTURES = ClipsPictures
