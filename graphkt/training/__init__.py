"""The training loop, with devices, seeds, early stopping, checkpoints and distributed jobs."""
