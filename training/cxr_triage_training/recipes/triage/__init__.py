"""The recipe of the default model, which learns the disease and not the hospital. See docs/model.md."""
