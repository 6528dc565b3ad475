"""gpugate_notify: what needs an operator, what became of jobs, and posting that to webhooks."""
