"""The simulator's update rates."""

PHYSICS_HZ = 50  # as in Unity
FRAME_HZ = 15  # as in Unity's recorder
REAL_TIME_HZ = 30  # the frame rate in real time, where a human may be steering from the camera image
