"""Progress bars and text formatting for the terminal."""
