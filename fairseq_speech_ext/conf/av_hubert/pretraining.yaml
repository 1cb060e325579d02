# @package _global_
# The last round of the published recipes: input masking, with modality dropout.
task:
  labels: [km]
  single_target: false
  fine_tuning: false
  is_s2s: false
  min_sample_size: 5

model:
  layer_norm_first: true
  untie_final_proj: true
  masking_type: input
  selection_type: same_seq
  mask_prob_audio: 0.8
  mask_prob_image: 0.3
  mask_length_image: 5
  modality_dropout: 0.5
  audio_dropout: 0.5
  dropout_input: 0.1

criterion:
  _name: av_hubert
  pred_masked_weight: 1.0
  loss_weights: [10]

optimization:
  clip_norm: 10.0

optimizer:
  _name: adam
  adam_betas: [0.9, 0.98]
  adam_eps: 1.0e-6
  weight_decay: 0.01

lr_scheduler:
  _name: polynomial_decay
