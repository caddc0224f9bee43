"""Turns labelled films into model bundles."""
