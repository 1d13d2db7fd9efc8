"""The training stages. The papers' equations are in `aim_losses.py` and `rl_losses.py`."""
