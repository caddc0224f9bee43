"""Each recipe is one way to train a network."""
