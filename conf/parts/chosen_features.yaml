# @package _global_
# conjugate's features and prior follow the data.
hidden: auto
features: auto
prior_precision: auto
