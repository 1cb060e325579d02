# @package _global_
# Takes minutes on two cores.
defaults:
  - _self_
  - common/run
  - common/cpu
  - stop_prediction/common

task:
  boundary_threshold: 0.5

model:
  _name: stop_predictor_tiny
  model_dim: 32
  layers: 1
  heads: 1
  dropout: 0.1
  position_init_std: 0.02
  subtract_mean: true
  band_pool: 10

criterion:
  positive_weight: 10.0

dataset:
  batch_size: 4

optimization:
  max_update: 500
  lr: [0.005]

lr_scheduler:
  warmup_updates: 50
