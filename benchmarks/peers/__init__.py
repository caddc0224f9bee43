"""The servers that this one is compared with, or talks to. Each runs in a process of its own."""

USUAL_SIZE = 224
"""The side of a ResNet50's input in the tutorials, in pixels."""
