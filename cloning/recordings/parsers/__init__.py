"""Parsers for each log format. They return a `log.ParsedLog` and never open an image."""
