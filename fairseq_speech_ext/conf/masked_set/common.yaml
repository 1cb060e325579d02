# @package _global_
task:
  _name: masked_set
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
  allow_other_features: false
  shuffle: true
  mask_type: arb_expand
  feature_scale: 10.0

criterion:
  _name: set_elbo

optimization:
  clip_norm: 1.0

optimizer:
  _name: adam
  adam_betas: [0.9, 0.999]
  adam_eps: 1.0e-8
  weight_decay: 0.0
