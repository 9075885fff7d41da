"""File formats. Each is an adapter over a library that is imported when a file needs it."""
