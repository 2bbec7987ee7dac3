"""The built-in driving simulator, with the Unity car's cameras and dynamics."""
