"""Readers for third-party artifacts: Keras files, drive scripts and Donkeycar pilots. None executes stored code."""
