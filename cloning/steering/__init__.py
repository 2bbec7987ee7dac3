"""Steering models: recipes, training data, augmentation, networks and training. Start reading at `task`."""
