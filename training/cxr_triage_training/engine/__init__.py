"""The training loop, its schedules and its run folders."""
