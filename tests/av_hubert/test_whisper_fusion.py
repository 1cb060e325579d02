import re

import pytest
import torch

from tests.av_hubert.published import pretrained_state, save
from tests.hub import whisper_tiny


@pytest.mark.slow
def test_the_example_trains_whisper_to_use_the_lips(clips, capsys):
    from recipes.av_hubert.whisper_fusion import main

    whisper, out = whisper_tiny(), clips.folder / "fusion.pt"
    clips.write(10).write(10, split="valid")
    checkpoint = save(pretrained_state()[0], clips.folder / "base.pt")
    main(list(map(str, (clips.folder, checkpoint, out, "--whisper", whisper, "--updates", 3))))
    printed = capsys.readouterr().out
    first, _, last = map(float, re.findall(r"loss (\S+)", printed))
    assert last < first and len(re.findall(r"WER \d", printed)) == 2
    assert torch.load(out)["weight"].all()
