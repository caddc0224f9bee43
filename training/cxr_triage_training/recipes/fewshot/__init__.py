"""Few-shot learning fits a classifier to a few films, on an encoder that is already trained."""
