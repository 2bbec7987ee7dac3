"""Computer vision on a recording's frames: calibration, odometry, anomaly detection and road geometry."""
