# @package _global_
# The same layers, narrow and fewer, for minutes on two cores.
defaults:
  - _self_
  - common/run
  - common/cpu
  - vec2wav/task

task:
  batch_frames: 1600
  min_num_frames: null
  max_num_frames: null

model:
  _name: vec2wav_tiny
  attention_dim: 48
  linear_units: 96
  num_blocks: 1
  cnn_module_kernel: 15
  frontend_dropout: 0.0
  prenet_channels: [32, 32, 32]
  generator_channels: 96
  resblock_kernel_sizes: [5]
  resblock_dilations: [1]
  scale_discriminators: 2
  scale_channels: [4, 8, 16, 16, 16, 16, 16]
  periods: [2, 3]
  period_channels: [4, 8, 16, 16]

criterion:
  crop_max_frames: 40

dataset:
  validate_interval: 10

checkpoint:
  save_interval: 10

optimization:
  max_update: 1100
  lr: [0.002]

optimizer:
  lr_milestones: [800, 950, 1050]
