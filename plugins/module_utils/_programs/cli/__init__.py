"""The `gpugate` command. It has a file for each verb."""
