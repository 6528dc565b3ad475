"""The CDI format alone: names, specs, and the map from names to cards."""
