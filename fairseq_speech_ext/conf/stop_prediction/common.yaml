# @package _global_
# What both sizes share. Every task key stands here or in them, so overriding one needs no "+".
task:
  _name: stop_prediction
  data: ???
  seed: ${common.seed}
  on_error: raise
  max_skipped: 1000
  pack_dir: null
  mix_weights: null
  mix_alpha: null
  item_transform: null
  deterministic: false
  allow_new_validation: false
  shuffle: true
  label_compaction: 4
  max_mel_frames: 2000
  sample_rate: 22050
  filter_length: 1024
  hop_length: 256
  n_mel_channels: 80
  mel_fmin: 0.0
  mel_fmax: 8000.0

criterion:
  _name: stop_prediction
  boundary_tolerance: 0.2

checkpoint:
  best_checkpoint_metric: f1
  maximize_best_checkpoint_metric: true

optimization:
  clip_norm: 1.0

optimizer:
  _name: adam
  adam_betas: [0.9, 0.98]
  weight_decay: 0.01

lr_scheduler:
  _name: polynomial_decay
