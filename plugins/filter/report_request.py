# Copyright (c) the gpugate contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: report_request
short_description: Internal. Read what the fleet's report is asked for
version_added: 2.0.0
description:
  - This filter serves the collection's own playbook, and may change in any release.
  - Checks the report's variables, and works out its span by the controller's clock.
author: [gpugate contributors]
options:
  _input:
    description: The variables, without their prefix.
    type: dict
    required: true
"""

EXAMPLES = r"""
- name: Read the variables
  ansible.builtin.set_fact:
    request: "{{ lookup('gpugate.host.variables', 'report') | gpugate.host.report_request }}"
"""

RETURN = r"""
_value:
  description: The times C(since) and C(until), and the paths C(json), C(html) and C(csv), each of which may be V(null).
  type: dict
"""

from collections.abc import Callable, Mapping
from typing import Any

from ansible.errors import AnsibleFilterError

from ..module_utils._base.errors import GpugateError
from ..module_utils._declare.findings import strictly
from ..module_utils._declare.rows import gather_rows
from ..module_utils._declare.variables import ReportSettings
from ..plugin_utils.report.request import gather_request


def report_request(typed: Mapping[str, object]) -> dict[str, Any]:
    try:
        return strictly(lambda findings: gather_request(gather_rows(ReportSettings, typed, findings), findings))
    except GpugateError as error:
        raise AnsibleFilterError(str(error)) from None


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {"report_request": report_request}
