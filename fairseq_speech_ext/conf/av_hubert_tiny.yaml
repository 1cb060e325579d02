# @package _global_
# A first round on MFCC clusters that takes minutes on two cores.
defaults:
  - _self_
  - common/run
  - common/cpu
  - av_hubert/task
  - av_hubert/pretraining

task:
  label_rate: 100
  max_sample_size: 500
  max_trim_sample_size: null
  pad_audio: true
  random_crop: false

model:
  _name: av_hubert_tiny
  encoder_layers: 2
  encoder_embed_dim: 128
  encoder_ffn_embed_dim: 512
  encoder_attention_heads: 4
  conv_pos: 16
  conv_pos_groups: 8
  resnet_width: 8
  resnet_input_pool: 2
  final_dim: 64
  mask_length_audio: 5
  dropout: 0.1
  attention_dropout: 0.0
  encoder_layerdrop: 0.0
  feature_grad_mult: 1.0

criterion:
  pred_nomask_weight: 1.0

dataset:
  max_tokens: 600
  validate_interval: 5

checkpoint:
  save_interval: 5

optimization:
  max_update: 400
  lr: [0.003]

lr_scheduler:
  warmup_updates: 50
