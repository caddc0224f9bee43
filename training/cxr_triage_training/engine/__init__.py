"""The engine is what every recipe shares: its configuration, its training loop and its run folder."""
