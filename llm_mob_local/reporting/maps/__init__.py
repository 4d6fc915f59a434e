"""Pages with a map. Each is a self-contained file that makes no request when it opens."""
