"""Moving in from the machine's own Docker: copying its images and volumes, and naming what is left to clash."""
