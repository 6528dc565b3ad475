# Copyright (c) the gpugate contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: readable
short_description: Internal. Keep the lines of a report apart in a task's output
version_added: 2.0.0
description:
  - This filter serves the collection's own playbooks, and may change in any release.
  - Ansible prints results as JSON unless C(callback_result_format) is V(yaml), and JSON makes one line of any text.
author: [gpugate contributors]
options:
  _input:
    description: The report.
    type: str
    required: true
"""

EXAMPLES = r"""
- name: Show a table
  ansible.builtin.debug:
    msg: "{{ table | gpugate.host.readable }}"
"""

RETURN = r"""
_value:
  description: The text where results are printed as YAML, and otherwise the list of its lines.
  type: raw
"""

from collections.abc import Callable
from typing import Any

from ansible import constants
from ansible.plugins.loader import callback_loader


def readable(text: str) -> str | list[str]:
    # Loading it makes its settings known, also where another callback prints.
    callback_loader.get("default", class_only=True)
    result_format = constants.config.get_config_value("result_format", plugin_type="callback", plugin_name="default")
    return text if result_format == "yaml" else text.splitlines()


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {"readable": readable}
