"""The running process: start-up, the server, logs and metrics."""
