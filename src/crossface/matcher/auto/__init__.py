"""The default method: several channels, each whitened by HDA, fused into one template."""

from crossface.matcher.auto.training import train_auto

__all__ = ["train_auto"]
