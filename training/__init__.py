"""Data, networks, objectives, the training loop and export."""
