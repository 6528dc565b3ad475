"""The entry points of what runs on a host between Ansible runs."""
