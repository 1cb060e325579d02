# @package _global_
# The keys that pre-training and fine-tuning share, so that overriding one needs no "+".
task:
  _name: av_hubert_pretraining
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
  label_dir: null
  store_labels: false
  modalities: [audio, video]
  extra_inputs: []
  sample_rate: 25
  skip_verify: false
  allow_uncropped: false
  allow_new_modality: false
  allow_unknown_centroids: false
  stack_order_audio: 4
  normalize: true
  image_crop_size: 88
  image_mean: 0.421
  image_std: 0.165
  image_aug: true
  uint8_video: false
  noise_wav: null
  noise_prob: 0.0
  noise_snr: 0
  noise_num: 1
  waveform_transform: null
  video_corruptions: []
  corruption_prob: 1.0
  corruption_share: 0.5
  corruption_strength: 0.5
  audio_time_masks: 0.0
  video_time_masks: 0.0
  time_mask_seconds: 0.4
  frequency_masks: 0
  frequency_mask_bands: 8
  tokenizer_bpe_name: null
  tokenizer_bpe_model: null
