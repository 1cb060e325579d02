import pytest

from tests.av_hubert.clips import Clips, random_samples
from tests.av_hubert.models import build
from tests.av_hubert.published import (
    FINE_TUNING,
    PRETRAINING,
    fine_tuned_state,
    pretrained_state,
    save,
)
from tests.av_hubert.use.helpers import UNUSUAL


@pytest.fixture(scope="module")
def folder(tmp_path_factory, subword_data):
    """Three clips, noise, and a model of each kind whose training run had settings of its own."""
    clips = Clips(tmp_path_factory.mktemp("use")).write(11, 30, 7)
    clips.text("train.wrd", ["a b c", "b", "c c a a"])
    clips.noise(random_samples(9000, 5), random_samples(9000, 6) // 9)
    save(pretrained_state(**UNUSUAL)[0], clips.folder / "base.pt")
    save(fine_tuned_state(subword_data), clips.folder / "seq2seq.pt")
    config = {"_name": "av_hubert_ctc", "w2v_args": PRETRAINING}
    run_keys = {"on_error": "skip", "pack_dir": "/authors/pack", "uint8_video": True, "seed": 7}
    task = {**FINE_TUNING, **run_keys, "is_s2s": False}
    model = build(config, [7])[1]
    # Centred, or a random model would say the same whatever it hears.
    projection, heard = model.w2v_encoder.proj, model.embed(audio=clips.folder / "1.wav")
    projection.bias.data = -projection.weight.data @ heard.mean(0)
    projection.bias.data[:4] = -100  # no blanks
    state = {"model": model.state_dict(), "cfg": {"model": config, "task": task}}
    words = {"vocabularies": [{"symbols": ["a", "b", "c"]}]}
    save({**state, "task_state": words}, clips.folder / "ctc.pt")
    return clips.folder
