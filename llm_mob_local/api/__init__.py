"""The Python API, which the command line calls.

Each module imports only what its functions need, so a quick call does not wait for the libraries of
a slow one.
"""
