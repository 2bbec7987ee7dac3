"""Image augmentation. Each transform takes a random generator; the training tasks compute the labels."""
