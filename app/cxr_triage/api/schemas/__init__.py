"""What the routes take and give as JSON, one module for each kind of resource."""
