"""Evaluation of a pilot: closed-loop replay, simulated laps, open-loop errors, ranking and submissions."""
