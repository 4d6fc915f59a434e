"""Language models: text and tokens only, nothing about mobility."""
