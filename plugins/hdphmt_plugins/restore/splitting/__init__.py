"""The solver that undoes a linear operator with any preset's prior."""
