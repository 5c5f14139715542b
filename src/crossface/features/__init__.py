"""Faces to feature vectors: extractors, their names, and the store that keeps their output."""
