"""The network: an encoder and its heads."""
