"""Other engines doing `/respond`'s and `/simulate`'s work on our weights.

Each decodes and scores in its own way. The tokenizer, the filters and the ranking are ours.
"""
