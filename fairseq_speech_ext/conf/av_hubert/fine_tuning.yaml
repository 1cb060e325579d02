# @package _global_
task:
  labels: [wrd]
  label_rate: -1
  single_target: true
  fine_tuning: true
  max_sample_size: 500
  min_sample_size: null
  max_trim_sample_size: null
  pad_audio: true
  random_crop: false

model:
  w2v_path: null
  activation_dropout: 0.1
  feature_grad_mult: 1.0

optimization:
  sentence_avg: true

optimizer:
  _name: adam
  adam_betas: [0.9, 0.98]
  adam_eps: 1.0e-8

lr_scheduler:
  _name: tri_stage
  final_lr_scale: 0.05

checkpoint:
  best_checkpoint_metric: wer
