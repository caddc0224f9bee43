"""How well a bundle does, measured through the serving pipeline. Needs only the base install."""
