"""How well a bundle does on labelled films, measured through the serving pipeline."""
