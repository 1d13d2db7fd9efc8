"""Measurements of the shipped models. Run each with `python -m benchmarks.NAME`."""
