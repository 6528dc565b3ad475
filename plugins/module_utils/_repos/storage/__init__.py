"""The repos' folders, and what each daemon sees of the host's."""
