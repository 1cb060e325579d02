# @package _global_
# Trains in minutes on two cores.
defaults:
  - _self_
  - common/run
  - common/cpu
  - av_hubert/task
  - av_hubert/fine_tuning
  - av_hubert/ctc

model:
  _name: av_hubert_ctc_tiny
  encoder_arch: av_hubert_tiny
  freeze_finetune_updates: 0
  dropout: 0.1
  layerdrop: 0.0
  apply_mask: false
  mask_prob: 0.2
  mask_length: 2

dataset:
  max_tokens: 600
  validate_interval: 5

checkpoint:
  save_interval: 5

optimization:
  max_update: 1000
  lr: [0.002]

lr_scheduler:
  phase_ratio: [0.1, 0.4, 0.5]
