"""How the model does at a site, week by week, and whether its films have changed."""
