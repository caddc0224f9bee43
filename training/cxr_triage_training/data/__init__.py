"""The random views that training draws from films."""
