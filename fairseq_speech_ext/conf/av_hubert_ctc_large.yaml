# @package _global_
# LARGE on 30 hours of transcripts. No CTC recipe was published; this is the seq2seq schedule.
defaults:
  - _self_
  - common/run
  - av_hubert/gpu
  - av_hubert/task
  - av_hubert/fine_tuning
  - av_hubert/ctc

model:
  _name: av_hubert_ctc_large
  encoder_arch: av_hubert_large
  freeze_finetune_updates: 0
  dropout: 0.0
  layerdrop: 0.1
  apply_mask: false

optimization:
  max_update: 30000
  lr: [0.001]

lr_scheduler:
  warmup_steps: 10000
  hold_steps: 0
  decay_steps: 20000
