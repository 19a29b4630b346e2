"""Files that outlive a run: checkpoints and results, with their format versions."""
