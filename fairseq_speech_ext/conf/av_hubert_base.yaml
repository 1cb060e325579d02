# @package _global_
# The published BASE pre-training on LRS3, round 5, without noise. It used 32 GPUs.
defaults:
  - _self_
  - common/run
  - av_hubert/gpu
  - av_hubert/task
  - av_hubert/pretraining

task:
  label_rate: 25
  max_sample_size: 500
  max_trim_sample_size: null
  pad_audio: true
  random_crop: false

model:
  _name: av_hubert_base
  encoder_layers: 12
  encoder_embed_dim: 768
  encoder_ffn_embed_dim: 3072
  encoder_attention_heads: 12
  final_dim: 256
  mask_length_audio: 10
  dropout: 0.1
  attention_dropout: 0.1
  encoder_layerdrop: 0.05
  feature_grad_mult: 0.1

criterion:
  pred_nomask_weight: 0.0

optimization:
  max_update: 400000
  lr: [0.0005]

lr_scheduler:
  warmup_updates: 32000
