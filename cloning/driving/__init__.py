"""Vehicle and camera models, the pilot protocol, speed control and wire messages."""
