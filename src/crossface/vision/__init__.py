"""Pixels to aligned faces: read, detect, align, describe."""
