"""The gate: the proxy on a repo's socket that judges each Docker request."""
