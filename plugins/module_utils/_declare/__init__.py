"""What the operator declares: the table of variables, their readers, and the declaration as a host stores it."""
