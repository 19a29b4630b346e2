# @package _global_
# Ten tasks of new intents, on a frozen MiniLM.
defaults:
  - override /method: conjugate
  - override /scenario: split_class
  - override /data: clinc150

experiment: clinc150
tasks: 10
encoder: sentence-transformers/all-MiniLM-L6-v2
