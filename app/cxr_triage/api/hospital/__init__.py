"""The routes that have not moved to api/routes yet."""
