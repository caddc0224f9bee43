"""The servers that this one is compared with, or talks to. Each runs in a process of its own."""

USUAL_NETWORK = "resnet50"
USUAL_SIZE = 224
"""The side of a ResNet50's input in the tutorials, in pixels."""

NETWORKS = ("resnet18", "resnet34", USUAL_NETWORK, "resnet101")
"""The usual stack can run these of torchvision's networks."""
