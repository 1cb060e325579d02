# @package _global_
# The original's model. Its training settings were never published; these are a starting point.
defaults:
  - _self_
  - common/run
  - stop_prediction/common

common:
  fp16: true

task:
  boundary_threshold: 0.2

model:
  _name: stop_predictor
  model_dim: 512
  layers: 8
  heads: 8
  dropout: 0.1
  position_init_std: 1.0
  subtract_mean: false
  band_pool: 1

criterion:
  positive_weight: 1.0

dataset:
  batch_size: 32
  num_workers: 6

optimization:
  max_update: 50000
  lr: [0.0001]

lr_scheduler:
  warmup_updates: 2000
