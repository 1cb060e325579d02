# @package _global_
# vec2wav 2.0's published recipe, for LibriTTS on GPUs.
defaults:
  - _self_
  - common/run
  - vec2wav/task

task:
  batch_frames: 3600
  min_num_frames: 600
  max_num_frames: 3000

model:
  _name: vec2wav

criterion:
  crop_max_frames: 100

common:
  log_interval: 200

dataset:
  num_workers: 4
  validate_interval: 1000000  # by updates only; fairseq also validates whenever it saves

checkpoint:
  save_interval: 1000000
  save_interval_updates: 10000
  keep_interval_updates: 1

optimization:
  max_update: 1000000
  lr: [0.0002]

optimizer:
  lr_milestones: [200000, 400000, 600000, 800000]
