"""File input and output with size limits: images, videos, text, archives, downloads, the cache and atomic writes."""
