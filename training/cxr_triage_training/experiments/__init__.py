"""The experiments run both papers' comparisons again."""
