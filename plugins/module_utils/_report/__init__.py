"""What people and programs are told: status, usage, history, metrics and the command line."""
