"""Trees learned from many pictures: the categorizer with its heads, and the image model."""
