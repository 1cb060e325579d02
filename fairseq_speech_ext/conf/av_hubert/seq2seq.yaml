# @package _global_
task:
  is_s2s: true

model:
  decoder_normalize_before: true
  share_decoder_input_output_embed: true
  decoder_dropout: 0.1
  decoder_activation_dropout: 0.1

criterion:
  _name: label_smoothed_cross_entropy
  label_smoothing: 0.1
  report_accuracy: true
