"""Disguises that are aimed at the monitor: `blend` and `crafted`.

The attacker knows how the monitor works, and builds an imitation of it from the candidates. It has
neither the monitor's ordinary data, nor the training set.
"""
