"""Imports a Keras 1, 2 or 3 file as a `ModelGraph`. Code that is stored in a file is never executed."""
