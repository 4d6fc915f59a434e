"""The HTML report: a self-contained file that makes no request."""
