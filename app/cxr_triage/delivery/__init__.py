"""Results out: a report, an overlay and a webhook."""
