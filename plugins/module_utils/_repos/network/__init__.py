"""The repos' links, firewall and resolvers."""
