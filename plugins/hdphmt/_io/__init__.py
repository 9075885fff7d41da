"""Picture files and tables, in and out."""
