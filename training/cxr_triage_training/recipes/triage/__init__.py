"""Fine-tuning that learns the disease rather than the hospital. docs/model.md gives the reasons."""
