# @package _global_
# Included by every preset. Hydra versions disagree on whether a file or its defaults win, so a
# key stands either in a preset or in one file that it includes, never in two. Presets name _self_
# first: from hydra 1.1 on it brings fairseq's defaults along, which would overwrite these files.
hydra:
  run:
    dir: .  # stay put, so that relative paths work
  output_subdir: null
  job_logging:
    root:
      handlers: [console]
    handlers:
      file:
        filename: /dev/null  # set common.log_file to keep the scores

common:
  user_dir: fairseq_speech_ext
  log_format: json

dataset:
  required_batch_size_multiple: 1

distributed_training:
  ddp_backend: legacy_ddp

checkpoint:
  no_epoch_checkpoints: true
