"""Attention over many sequences in one forward pass, with each shared prefix stored once."""
