"""Who uses the cards: now, and over time."""
