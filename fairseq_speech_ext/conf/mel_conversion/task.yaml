# @package _global_
task:
  _name: mel_conversion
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
  shuffle: true
  num_domains: 0  # as many as the training list has
  latent_dim: 16
  pad_value: -1.8782313662425572  # silence
  sr: 24000
  filterbank_rate: 16000
  n_mels: 80
  n_fft: 2048
  win_length: 1200
  hop_length: 300

model:
  F0_channel: 256
  F0_path: null
  ASR_path: null
  pretrained_model: null
  add_speakers: true

criterion:
  _name: stargan_v2_vc
  lambda_adv: 2.0
  lambda_sty: 1.0
  lambda_ds: 1.0
  lambda_cyc: 5.0
  lambda_asr: 10.0
  lambda_f0: 5.0
  lambda_f0_sty: 0.1
  lambda_adv_cls: 0.5
  lambda_d_adv_cls: 0.1
  lambda_reg: 1.0
  lambda_con_reg: 10.0
  norm_bias: 0.5
  adv_cls_epoch: 50
  con_reg_epoch: 30

dataset:
  batch_size: 5

optimizer:
  _name: gan
  # null keeps the published value.
  adam_eps: null
  weight_decay: null
  lr_warmup: null
  lr_milestones: null
  lr_gamma: null
  beta1_rise_updates: null
