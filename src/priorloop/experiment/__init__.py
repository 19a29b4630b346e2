"""From settings to objects, one `Trainer.fit`, and a run's folder."""
