# @package _global_
# The published 30 h lip-reading recipe (8 GPUs) for a LARGE pre-trained on LRS3 and VoxCeleb2, but
# with audio too, and with the best checkpoint chosen by WER. docs/training.md has the overrides
# that make it that recipe, and those for the others.
defaults:
  - _self_
  - common/run
  - av_hubert/gpu
  - av_hubert/task
  - av_hubert/fine_tuning
  - av_hubert/seq2seq

model:
  _name: av_hubert_seq2seq_large
  encoder_arch: av_hubert_large
  freeze_finetune_updates: 30000
  dropout: 0.0
  layerdrop: 0.1
  apply_mask: false
  decoder_layers: 9
  decoder_embed_dim: 1024
  decoder_ffn_embed_dim: 4096
  decoder_attention_heads: 8

optimization:
  max_update: 30000
  lr: [0.001]

lr_scheduler:
  warmup_steps: 10000
  hold_steps: 0
  decay_steps: 20000
