# @package _global_
# Phoneme Hallucinator's published setup (speech_XXL_cond) on LibriSpeech, for one GPU.
defaults:
  - _self_
  - common/run
  - masked_set/common

task:
  set_size: 200
  observed_count: 100

model:
  _name: set_expander
  set_width: 256
  set_layers: 4
  set_heads: 4
  inducing_points: 16
  latent_dim: 256
  latent_hidden_dim: 512
  flow_rounds: 4
  flow_hidden_dim: 256
  row_latent_dim: 256
  row_hidden_dim: 512
  row_layers: 4
  row_init_std: 0.001
  standardize: false
  min_std: 1.0e-4

dataset:
  batch_size: 50
  num_workers: 2

distributed_training:
  distributed_world_size: 1

optimization:
  max_epoch: 1000
  lr: [1.0e-4]

lr_scheduler:
  _name: inverse_time_decay
  warmup_updates: 1000
  warmup_factor: 0.001
  decay_updates: 100000
  decay_rate: 0.5
