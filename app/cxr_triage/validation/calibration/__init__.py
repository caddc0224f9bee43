"""Fits a bundle's probabilities and thresholds to labelled films. Needs only the base install."""
