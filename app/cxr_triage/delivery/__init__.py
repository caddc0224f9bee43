"""Results on their way out: a worker empties the outbox into each destination."""
