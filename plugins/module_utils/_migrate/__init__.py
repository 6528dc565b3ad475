"""Which release a host runs, and the step from 1.x. No other code knows an earlier format."""
