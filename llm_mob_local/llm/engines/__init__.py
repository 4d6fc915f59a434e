"""Inference engines, with one subpackage for each runtime."""
