"""Throwaway GPU hosts: containers with real systemd and a real Docker engine, and simulated cards."""

from lab.host import Host
from lab.process import LabError, Result

__all__ = ["Host", "LabError", "Result"]
