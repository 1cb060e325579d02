# @package _global_
# Narrow networks on crops of 0.4 s, for a CPU.
defaults:
  - _self_
  - common/run
  - common/cpu
  - mel_conversion/task

common:
  log_interval: 50

task:
  max_mel_length: 32

model:
  _name: stargan_v2_vc_tiny
  dim_in: 8
  max_conv_dim: 32
  style_dim: 16
  average_decay: 0.98

criterion:
  lambda_norm: 0.1  # at 1, the silent padding of short clips takes over the gradient

optimization:
  max_update: 2000
  lr: [0.001]

optimizer:
  network_lr: mapping_network:2e-4  # the others follow optimization.lr
  adam_betas: [0.5, 0.99]
  beta1_rise: 0
