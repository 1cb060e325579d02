# @package _global_
task:
  is_s2s: false

criterion:
  _name: ctc
  zero_infinity: true
