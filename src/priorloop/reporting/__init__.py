"""Metrics, figures, W&B and sweep reports. Nothing here knows about methods."""
