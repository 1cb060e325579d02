"""Writes a sample of each task's prepared folder: `python -m tests.stored.write_prepared FOLDER`.

Run it when `prepare` starts to write other files, with `tests/stored/prepared-VERSION` as FOLDER.
Never write over an earlier folder: later releases must open those files as they are.
"""

import os
import shutil
import sys
from pathlib import Path

import soundfile
import torch

from fairseq_speech_ext import build_dataloader, load_dataset
from fairseq_speech_ext.cli.main import main
from fairseq_speech_ext.formats.video.frames import read_grey_video, write_grey_video
from recipes.masked_set.demo import write_random_wavlm

ROOT = Path("/tmp/prepared-sample")
"""Where the folders are made. Their lists hold absolute paths that start with it."""
FRAMES = 10
AV = "av_hubert_pretraining"
STEPS = (
    f"{AV} manifests corpus --out {AV} --valid-every 3",
    f"{AV} clusters {AV} --clusters 4",
    "masked_set corpus --out masked_set --valid-every 3 --encoder wavlm --layer 2",
    "mel_conversion corpus --out mel_conversion --valid-every 3",
    "stop_prediction sentences corpus --out stop_prediction --valid-speakers alto "
    "--min-pause 0.05 --max-pause 0.1 --repeats 1 max_mel_frames=100",
    "vec2wav corpus --out vec2wav --valid-every 3 --encoder wavlm --layer 2 --clusters 4",
)
CONFIGS = {
    AV: {"labels": "km", "label_rate": 100, "sample_rate": 25, "stack_order_audio": 4}
    | {"normalize": True, "image_aug": True, "image_crop_size": 22},
    "masked_set": {"set_size": 8},
    "mel_conversion": {"num_domains": 2, "max_mel_length": 16},
    "stop_prediction": {"max_mel_frames": 100},
    "vec2wav": {},
}


def first_batches(task, folder, config):
    datasets = [load_dataset(task, folder, split, **config) for split in ("train", "valid")]
    return [next(iter(build_dataloader(dataset, batch_size=2))) for dataset in datasets]


def write(out):
    ROOT.mkdir()
    os.chdir(ROOT)
    _write_corpus(Path("corpus"))
    write_random_wavlm(Path("wavlm"), hidden_size=8)
    for step in STEPS:
        assert main(["prepare", *step.split()]) == 0
    shutil.rmtree("wavlm")
    batches = {task: first_batches(task, task, config) for task, config in CONFIGS.items()}
    torch.save({"root": str(ROOT), "configs": CONFIGS, "batches": batches}, "expected.pt")
    shutil.copytree(ROOT, out)
    shutil.rmtree(ROOT)


def _write_corpus(folder):
    """Three short pieces for each of two synthetic voices."""
    assert main(["sample", "sample", "--utterances", "12"]) == 0
    rows = ["id\tspeaker\ttext"]
    (folder / "audio").mkdir(parents=True)
    for wav in sorted(Path("sample/audio").glob("*.wav"))[:6]:
        samples, rate = soundfile.read(wav, 640 * FRAMES, start=640 * FRAMES, dtype="int16")
        soundfile.write(folder / "audio" / wav.name, samples, rate)
        frames = read_grey_video(f"sample/video/{wav.stem}.mp4")[FRAMES : 2 * FRAMES, ::4, ::4]
        write_grey_video(folder / "video" / f"{wav.stem}.mp4", frames.copy(), 25)
        rows.append(f"{wav.stem}\t{wav.stem.partition('_')[0]}\ta b")
    (folder / "transcripts.tsv").write_text("".join(f"{row}\n" for row in rows))
    shutil.rmtree("sample")


if __name__ == "__main__":
    write(Path(sys.argv[1]).absolute())
