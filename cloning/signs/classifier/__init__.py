"""The sign classifier, which assigns a class to a cropped sign: networks, inference, training and metrics."""
