"""Which GPU a shard takes."""

import torch

from fairseq_speech_ext import api


def test_shards_take_the_gpus_in_turn(monkeypatch, tmp_path):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch, "empty", lambda size, device: None)
    jobs = [api.DeviceJob(tmp_path, shard=(part, 3)) for part in (1, 2, 3)]
    assert [job.device for job in jobs] == ["cuda:0", "cuda:1", "cuda:0"]
