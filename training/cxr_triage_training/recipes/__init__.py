"""The ways to train a network."""
