"""A pytest plugin for the Python SDK's suite, inside a lab host. It prints each outcome as a line of JSON."""

import json
import os
import time

import docker


def pytest_configure():
    # The network tests leave a swarm after each test, whether or not they joined one.
    docker.APIClient.leave_swarm = lambda *_arguments, **_options: True
    read_logs = docker.APIClient.logs

    def logs(*arguments, **options):
        # Some tests read a container's output without waiting for it.
        time.sleep(0.5)
        return read_logs(*arguments, **options)

    docker.APIClient.logs = logs


def pytest_runtest_logreport(report):
    if report.when == "call" or not report.passed:
        why = getattr(getattr(report.longrepr, "reprcrash", None), "message", "")
        outcome = {"test": report.nodeid, "passed": report.passed, "why": why, "seconds": report.duration}
        os.write(1, f"\noutcome {json.dumps(outcome)}\n".encode())
