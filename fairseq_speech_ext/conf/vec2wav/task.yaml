# @package _global_
# What both sizes share. The length limits and batch_frames stand in the presets.
task:
  _name: vec2wav
  data: ???
  seed: ${common.seed}
  on_error: raise
  max_skipped: 1000
  pack_dir: null
  mix_weights: null
  mix_alpha: null
  item_transform: null
  valid_examples: 3
  deterministic: false
  allow_new_validation: false
  allow_other_features: false
  shuffle: true
  wav_scp: null
  vqidx_scp: null
  mel_scp: null
  prompt_scp: null
  segments: null
  utt2num_frames: null
  vq_codebook: null
  allow_pipes: false
  sampling_rate: 24000
  hop_size: 240
  win_length: 697
  num_mels: 80
  mel_framing: unpadded
  length_tolerance: 2
  prompt_fold_by_2: true

dataset:
  batch_size: 64  # fairseq asks for a limit of its own; batch_frames is the tighter one

criterion:
  _name: vec2wav
  lambda_frontend_mel_prediction: 60
  lambda_aux: 45
  lambda_adv: 1
  lambda_feat_match: 2
  frontend_mel_prediction_stop_steps: 200000
  generator_train_start_steps: 1
  discriminator_train_start_steps: 0

optimizer:
  _name: gan
  adam_betas: [0.5, 0.9]
  lr_gamma: 0.5
