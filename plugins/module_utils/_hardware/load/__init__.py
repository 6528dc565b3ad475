"""What the cards are doing: their load, their memory and their processes, and the sample that the warden publishes."""
