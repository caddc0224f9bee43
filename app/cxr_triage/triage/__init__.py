"""A film to its findings and its reading priority."""
