"""One file per training stage, each with its losses and their equations."""
