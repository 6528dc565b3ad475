"""What is wrong with a card, by the driver's report and the kernel's log."""
