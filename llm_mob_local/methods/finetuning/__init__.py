"""What the tuned methods share: the adapter directory, the options and the training loop."""
