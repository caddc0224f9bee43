"""Fitting a bundle to one site's labelled films, and judging whether that made it better."""
