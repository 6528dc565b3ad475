"""What every module does around its helper."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ._base.changes import Changes
from ._base.errors import GpugateError
from ._migrate.stamp import OtherReleaseError, check_release

# The arguments that the doc fragment `variables` describes.
VARIABLES_ARGUMENT: dict[str, Any] = {"variables": {"type": "dict", "default": {}}}
SECRETS_ARGUMENT: dict[str, Any] = {"secrets": {"type": "list", "elements": "str", "no_log": True}}
FLEET_ARGUMENT: dict[str, Any] = {"fleet": {"type": "dict"}}
STATE_ARGUMENT: dict[str, Any] = {"state": {"type": "str", "choices": ["present", "absent"], "default": "present"}}


@contextlib.contextmanager
def failing_clearly(module: AnsibleModule, done: Changes | None = None) -> Iterator[None]:
    """Turn the collection's errors, and the system's, into a failed task with no traceback, which tells of `done`."""

    def fail(message: str, **returned: object) -> None:
        if done:
            finish(module, replace(done, failure=message), **returned)
        module.fail_json(msg=message, **returned)

    try:
        yield
    except OtherReleaseError as error:
        fail(str(error), other_release=True)
    except GpugateError as error:
        fail(str(error))
    except PermissionError as error:
        fail(f"{error}. Run this task as root, with `become: true`.")
    except OSError as error:
        fail(f"{error}. Repair that on the host, then run again.")


def require_this_release(module: AnsibleModule, only_reads: bool = False) -> None:
    if warning := check_release(only_reads or module.check_mode):
        module.warn(warning)


def finish(module: AnsibleModule, changes: Changes, **returned: object) -> None:
    for warning in changes.warnings:
        module.warn(warning)
    if changes.failure:
        module.fail_json(msg=changes.failure, **changes.to_result(), **returned)
    module.exit_json(**changes.to_result(), **returned)
