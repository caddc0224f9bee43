"""The studies that wait to be read: their rules, their store, and the messages that they send."""
