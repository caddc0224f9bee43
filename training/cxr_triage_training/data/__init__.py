"""This package chooses the films of an epoch, and makes random views of them."""
