"""A repo's memory, CPU and process limits, as the kernel has them. Disk quotas are in `storage/`."""
