"""Pixels to feature vectors: read, find the face, align, describe."""
