"""The running service: its settings, the one place that builds its parts, its workers, and its logs."""
