# @package _global_
# The published LARGE pre-training on LRS3 and VoxCeleb2, round 5, without noise. It used 64 GPUs.
defaults:
  - _self_
  - common/run
  - av_hubert/gpu
  - av_hubert/task
  - av_hubert/pretraining

task:
  label_rate: 25
  max_sample_size: 2000
  max_trim_sample_size: 400
  pad_audio: false
  random_crop: true

model:
  _name: av_hubert_large
  encoder_layers: 24
  encoder_embed_dim: 1024
  encoder_ffn_embed_dim: 4096
  encoder_attention_heads: 16
  final_dim: 256
  mask_length_audio: 10
  dropout: 0.1
  attention_dropout: 0.1
  encoder_layerdrop: 0.05
  feature_grad_mult: 0.1

criterion:
  pred_nomask_weight: 1.0

optimization:
  max_update: 600000
  lr: [0.002]

lr_scheduler:
  warmup_updates: 48000
