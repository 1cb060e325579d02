import numpy as np
import pytest
import torch

from fairseq_speech_ext import DataError
from fairseq_speech_ext.pretrained.hifi_gan import HifiGan, load_hifi_gan
from tests.golden import Golden, weights


def saved(folder, contents):
    torch.save(contents, folder / "g.pt")
    return folder / "g.pt"


def tiny():
    torch.manual_seed(1)
    return HifiGan(6, 8, 16, [10, 8, 2, 2], [3, 7, 11])


def test_it_gives_the_originals_audio(tmp_path):
    golden = Golden("knn_vc")
    spec = golden.spec["hifigan"]
    model = load_hifi_gan(saved(tmp_path, {"generator": weights(spec["shapes"], spec["G"])}))
    audio = model(golden["hifigan.features"])
    torch.testing.assert_close(audio, golden["hifigan.audio"], atol=1e-5, rtol=0)


def test_the_published_layout_loads(tmp_path):
    spec = Golden("knn_vc").read_json("published_shapes.json")["hifigan"]
    stored = {name: torch.ones(shape) for name, shape in spec["shapes"].items()}
    model = load_hifi_gan(saved(tmp_path, {"generator": stored}))
    assert sum(map(torch.numel, model.parameters())) == spec["parameters_weight_norm_folded"]
    assert (model.width, model.hop) == (1024, 320)


def test_its_context_covers_all_that_a_sample_depends_on():
    model, frames = tiny(), torch.randn(70, 6)
    poisoned = frames.index_fill(0, torch.tensor(35), torch.nan)
    reached = model(poisoned).view(70, 320).isnan().any(dim=1).nonzero()
    assert model.context - 2 <= (reached - 35).abs().max() <= model.context
    model.chunk_frames = 15
    blocks = list(model.stream(lambda part: [frames[part]], 70))
    assert len(blocks) > 2
    np.testing.assert_allclose(np.concatenate(blocks), model(frames).detach(), atol=1e-6)
    with pytest.raises(DataError, match="makes NaN or infinite audio"):
        list(model.stream(lambda part: [poisoned[part]], 70))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lin_pre.weight": None}, "is not kNN-VC's HiFi-GAN"),
        ({"resblocks.4.convs2.1.bias": None}, "do not fit.*resblocks.4.convs2.1.bias"),
        ({"conv_post.bias": torch.tensor([torch.nan])}, "NaN"),
        ({"ups.0.weight": torch.ones(16, 8, 10)}, r"strides \[5, 8, 2, 2\]"),
    ],
)
def test_another_or_a_damaged_vocoder_is_refused(tmp_path, change, message):
    stored = {**tiny().state_dict(), **change}
    stored = {name: values for name, values in stored.items() if values is not None}
    with pytest.raises(DataError, match=f"g.pt: .*{message}"):
        load_hifi_gan(saved(tmp_path, {"generator": stored}))
