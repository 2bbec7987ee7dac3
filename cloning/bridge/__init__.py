"""The drive server: it connects a pilot to Udacity's or the Donkey simulator, and serves the dashboard."""
