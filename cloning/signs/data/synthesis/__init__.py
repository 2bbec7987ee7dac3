"""Synthesizes the training images that GTSRB lacks: sharp signs, signs of other classes, backgrounds and scenes."""
