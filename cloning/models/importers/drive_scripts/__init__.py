"""Statically analyzes the drive script beside a third-party model, to recover its preprocessing and postprocessing."""
