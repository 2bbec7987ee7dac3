"""HTML reports, charts, tables and video."""
