# @package _global_
common:
  fp16: true
  log_interval: 200

dataset:
  max_tokens: 1000
  num_workers: 6

checkpoint:
  save_interval_updates: 5000
  keep_interval_updates: 1
