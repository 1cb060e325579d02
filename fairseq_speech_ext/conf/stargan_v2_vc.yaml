# @package _global_
# StarGANv2-VC's published recipe, for 20 VCTK speakers.
# Set model.F0_path and model.ASR_path for all of its losses.
defaults:
  - _self_
  - common/run
  - mel_conversion/task

common:
  amp: true
  log_interval: 100

task:
  max_mel_length: 192

model:
  _name: stargan_v2_vc
  dim_in: 64
  max_conv_dim: 512
  style_dim: 64
  average_decay: 0.999

criterion:
  lambda_norm: 1.0

dataset:
  num_workers: 4

optimization:
  max_epoch: 150

optimizer:
  network_lr: null
  adam_betas: null
  beta1_rise: null
