"""Both papers' comparisons, run again."""
