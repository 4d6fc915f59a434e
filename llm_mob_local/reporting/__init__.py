"""Render results as text tables, figures, exported files and HTML pages."""
