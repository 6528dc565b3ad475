"""Finding the cards, from the kernel and from their drivers."""
