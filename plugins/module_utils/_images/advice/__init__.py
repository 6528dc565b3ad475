"""Ways to make an image smaller."""
