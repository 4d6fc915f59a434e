"""Helpers and input generators that several test modules share."""
