"""Explainability vectors: how strongly each column drives a model."""
