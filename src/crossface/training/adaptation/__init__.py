"""Adapt a network to a view. Only the modules that train it import PyTorch."""
