"""The command line: parse the arguments, call the API, and print the result."""
