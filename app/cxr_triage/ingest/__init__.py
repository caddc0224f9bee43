"""Films in from a PACS."""
