"""Where an image can be read from: a registry, a repo's daemon, an archive or a folder."""
