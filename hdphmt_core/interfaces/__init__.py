"""The abstract classes that plugins implement, one kind to a module."""
