"""Sweeps: checked before they start, trained in stacks, and summarised at the end."""
