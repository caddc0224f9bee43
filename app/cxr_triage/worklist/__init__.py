"""The studies that wait to be read."""
