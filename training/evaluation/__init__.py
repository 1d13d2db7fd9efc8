"""The parts of `python -m training.evaluate`. docs/evaluation.md defines each measure."""
