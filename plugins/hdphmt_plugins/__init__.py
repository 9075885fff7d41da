"""The built-in plugins, one family to a package."""
