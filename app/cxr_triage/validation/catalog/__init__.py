"""Lists of labelled films, and their pixels."""
