"""The release's number, as in galaxy.yml. It has a file of its own so that only the programs that say it change."""

RELEASE = "2.0.0"
