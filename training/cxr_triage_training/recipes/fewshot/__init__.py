"""Classifiers from a few films: on an autoencoder (Kadam and Vaidya 2021), or on a bundle's encoder."""
