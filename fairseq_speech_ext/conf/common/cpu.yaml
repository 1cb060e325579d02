# @package _global_
# For the tiny presets: on two cores, workers cost more than they give.
dataset:
  num_workers: 0

distributed_training:
  distributed_world_size: 1
