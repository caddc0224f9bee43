"""Measures and calibrates a bundle on labelled films. Needs only the base install."""
