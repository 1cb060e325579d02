# @package _global_
# Takes minutes on two cores. Its sets fit utterances of little over a second.
defaults:
  - _self_
  - common/run
  - common/cpu
  - masked_set/common

task:
  set_size: 64
  observed_count: 32

model:
  _name: set_expander_tiny
  set_width: 32
  set_layers: 1
  set_heads: 4
  inducing_points: 8
  latent_dim: 16
  latent_hidden_dim: 64
  flow_rounds: 2
  flow_hidden_dim: 32
  row_latent_dim: 32
  row_hidden_dim: 128
  row_layers: 2
  row_init_std: 0.05
  standardize: true  # a short run has no time to learn the features' scale
  min_std: 1.0e-4

dataset:
  batch_size: 8
  validate_interval: 20

checkpoint:
  save_interval: 20

optimization:
  max_update: 1800
  lr: [0.002]

lr_scheduler:
  _name: inverse_time_decay
  warmup_updates: 0
  warmup_factor: 0.001
  decay_updates: 200
  decay_rate: 0.5
