"""What an image holds, and why it is so large. The gate sees `container_check` alone."""
