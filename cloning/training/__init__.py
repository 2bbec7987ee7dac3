"""The training loop, checkpoints and hyperparameter search that every task shares. Nothing here imports a task."""
