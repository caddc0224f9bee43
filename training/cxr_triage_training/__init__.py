"""This package turns labelled films into model bundles."""
