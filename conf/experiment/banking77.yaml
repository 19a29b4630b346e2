# @package _global_
# Seven tasks of new intents, on a frozen MiniLM.
defaults:
  - override /method: conjugate
  - override /scenario: split_class
  - override /data: banking77

experiment: banking77
tasks: 7
encoder: sentence-transformers/all-MiniLM-L6-v2
