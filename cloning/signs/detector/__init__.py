"""The sign detector, which proposes boxes of any class in a scene: network, inference, training and metrics."""
