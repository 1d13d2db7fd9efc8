"""The PyTorch networks.

Shape letters: B rows, P distinct prompts, S prompt tokens, T target tokens, V vocabulary,
E embedding width, H hidden width.
"""
