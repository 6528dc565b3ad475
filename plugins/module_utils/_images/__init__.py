"""What an image holds, and why it is so large."""
