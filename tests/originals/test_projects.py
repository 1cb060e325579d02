"""Scripts of our own that make the calls of the original's tools, VSP-LLM and TalkLip."""

import copy
import dataclasses
from typing import List  # noqa: UP035

import numpy as np
import pytest
import torch
from fairseq import checkpoint_utils, models, tasks
from fairseq.dataclass import FairseqDataclass
from fairseq.dataclass.configs import FairseqConfig, GenerationConfig
from omegaconf import OmegaConf
from scipy.io import wavfile

from fairseq_speech_ext import DataError, load_model
from fairseq_speech_ext.av_hubert.tools.manifests import Manifests
from fairseq_speech_ext.originals import av_hubert as original
from tests.av_hubert.clips import Clips
from tests.av_hubert.models import random_input
from tests.av_hubert.published import ENCODER, PRETRAINING, fine_tuned_state, pretrained_state, save
from tests.support import CHECKOUT, assert_same

STORED = CHECKOUT / "tests/stored/checkpoint1-pack1/av_hubert_pretraining"


@pytest.fixture(scope="module")
def data(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pieces")
    Manifests(source=corpus, out=folder, subwords=30, workers=1).run()
    return folder


@pytest.fixture(scope="module")
def recogniser(data, tmp_path_factory):
    state = fine_tuned_state(data)
    # A published w2v_args is the whole config of the authors' run.
    run = {"dataset": {"train_subset": "train"}, "checkpoint": {"save_dir": "/authors/run"}}
    state["cfg"]["model"]["w2v_args"] = {**PRETRAINING, **run}
    state["cfg"].update(run)
    return save(state, tmp_path_factory.mktemp("published") / "tuned.pt")


def opened(path):
    (model,), saved, task = checkpoint_utils.load_model_ensemble_and_task([str(path)])
    return model.eval(), saved, task


def test_a_decoding_script_declares_its_config_with_configs_as_defaults(data, recogniser):
    @dataclasses.dataclass
    class Override(FairseqDataclass):
        noise_snr: float = 0

    @dataclasses.dataclass
    class Infer(FairseqConfig):
        generation: GenerationConfig = GenerationConfig(beam=2)
        override: Override = Override()

    cfg = OmegaConf.structured(Infer)
    model, saved, _ = opened(recogniser)
    task = tasks.setup_task(saved.task)
    task.cfg.data = task.cfg.label_dir = str(data)
    task.cfg.noise_prob, task.cfg.noise_snr = 0, cfg.override.noise_snr
    task.load_dataset("valid", task_cfg=saved.task)
    model.prepare_for_inference_(cfg)
    dataset = task.dataset("valid")
    extra = {"lm_model": None, "lm_weight": 0}
    cfg.generation.max_len_b = 4
    generator = task.build_generator([model], cfg.generation, extra_gen_cls_kwargs=extra)
    batch = dataset.collater([dataset[0]])
    ranked = task.inference_step(generator, [model], batch, prefix_tokens=None, constraints=None)
    assert len(ranked[0]) == 2

    encode = original.LabelEncoderS2SToken(task.target_dictionary, task.s2s_tokenizer)
    line = (data / "valid.wrd").read_text().splitlines()[0]
    assert_same(encode(line.upper()), batch["target"][0])
    assert encode.decode(batch["target"][0]) == line
    pieces = task.s2s_tokenizer.encode(line)
    assert_same(original.LabelEncoder(task.target_dictionary)(pieces), batch["target"][0][:-1])


def test_another_task_builds_an_encoder_with_the_fine_tuning_overrides(tmp_path):
    state, expected = pretrained_state()
    masks = {"mask_channel_prob": 0.5, "no_mask_channel_overlap": True}
    state["cfg"]["model"].update(mask_channel_prob=0, no_mask_channel_overlap=False)
    path = str(save(state, tmp_path / "base.pt"))
    assert checkpoint_utils.load_model_ensemble([path], masks)[0][0].cfg.mask_channel_prob == 0.5

    read = checkpoint_utils.load_checkpoint_to_cpu(path, masks)
    run = OmegaConf.structured(FairseqConfig)
    run.model = {"w2v_args": None}
    run.model.w2v_args = read["cfg"]
    w2v_args = run.model.w2v_args
    w2v_args.task.data = str(tmp_path)
    task = tasks.setup_task(w2v_args.task)
    task.load_state_dict(read["task_state"])
    encoder = original.HubertEncoderWrapper(task.build_model(w2v_args.model)).eval()
    encoder.w2v_model.load_state_dict(read["model"])
    encoder.w2v_model.remove_pretraining_modules()
    assert run.dataset == OmegaConf.structured(FairseqConfig).dataset

    given = random_input(7, 5)
    output = encoder(**given)
    assert_same(output["encoder_out"].transpose(0, 1), expected.extract_features(**given)[0])
    reordered = encoder.reorder_encoder_out(output, torch.tensor([1, 1, 0]))
    assert_same(reordered["encoder_out"][:, 0], output["encoder_out"][:, 1])
    assert reordered["encoder_padding_mask"].sum(1).tolist() == [2, 2, 0]
    with pytest.raises(DataError, match="overlap is not supported"):
        encoder.w2v_model.extract_features(**given, mask=True)


@pytest.mark.parametrize("builds", [True, False])
@pytest.mark.parametrize("name", ["published", "av_hubert_ctc", "av_hubert_seq2seq"])
def test_a_recognisers_config_builds_its_encoder_alone(recogniser, name, builds):
    path = recogniser if name == "published" else STORED / name / "checkpoint_last.pt"
    model, cfg, _ = opened(path)
    if not builds:
        cfg = checkpoint_utils.load_checkpoint_to_cpu(str(path))["cfg"]
    assert (cfg.model.data, cfg.model.normalize) == (cfg.task.data, cfg.task.normalize)
    w2v_args = cfg.model.w2v_args
    assert cfg.model.normalize == w2v_args.task.normalize and cfg.model.dropout_input == 0
    w2v_args.task.data = cfg.model.data
    encoder = original.HubertEncoderWrapper(
        tasks.setup_task(w2v_args.task).build_model(w2v_args.model)
    )
    encoder.w2v_model.remove_pretraining_modules()
    encoder.load_state_dict(model.encoder.state_dict())
    given = random_input(7, 5, modalities=["video"])
    assert_same(encoder.eval()(**given), model.encoder(**given))


def test_a_feature_script_finds_our_clips_from_the_manifests_root(data, tmp_path, monkeypatch):
    path = save(pretrained_state()[0], tmp_path / "base.pt")
    model, _, task = opened(path)
    root, row = (data / "valid.tsv").read_text().splitlines()[:2]
    _, video, audio, *_ = row.split("\t")
    monkeypatch.chdir(root)
    utils, cfg = original.utils, task.cfg
    crop = utils.CenterCrop((cfg.image_crop_size, cfg.image_crop_size))
    scaling = utils.Normalize(cfg.image_mean, cfg.image_std)
    frames = utils.Compose([utils.Normalize(0.0, 255.0), crop, scaling])(utils.load_video(video))
    source = {"audio": None, "video": torch.from_numpy(frames.astype(np.float32))[None, None]}
    features, _ = model.extract_features(source, None, mask=False, output_layer=1, ret_conv=False)
    expected = load_model(path).embed(video=video, layer=1)
    torch.testing.assert_close(features[0], expected, atol=1e-4, rtol=0)
    assert wavfile.read(audio)[1].dtype == np.int16


def test_subclasses_are_built_with_the_configs_that_they_register(tmp_path, monkeypatch):
    for module, kind in ((tasks, "TASK"), (models, "MODEL")):
        for name in (f"{kind}_REGISTRY", f"{kind}_DATACLASS_REGISTRY", f"ARCH_{kind}_REGISTRY"):
            monkeypatch.setattr(module, name, copy.copy(getattr(module, name, {})), raising=False)

    @dataclasses.dataclass
    class TaskConfig(original.AVHubertPretrainingConfig):
        prompts: List[str] = dataclasses.field(default_factory=list)  # noqa: UP006

    @dataclasses.dataclass
    class ModelConfig(original.AVHubertConfig):
        adapter_width: int = 8

    task_class = type("TheirTask", (original.AVHubertPretrainingTask,), {})
    tasks.register_task("their_task", dataclass=TaskConfig)(task_class)
    model_class = type("TheirModel", (original.AVHubertModel,), {})
    models.register_model("their_model", dataclass=ModelConfig)(model_class)
    Clips(tmp_path).write(6)
    keys = {"data": str(tmp_path), "labels": ["km"], "label_rate": 25, "sample_rate": 25}
    task = tasks.setup_task(OmegaConf.create({"_name": "their_task", "prompts": ["a"], **keys}))
    model = task.build_model(
        OmegaConf.create(ENCODER | {"_name": "their_model", "adapter_width": 3})
    )
    assert (type(model), model.cfg.adapter_width, task.cfg.prompts) == (model_class, 3, ["a"])
