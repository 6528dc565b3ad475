# Copyright (c) the gpugate contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: gpu_report
short_description: Lay out who has which GPU on many hosts
version_added: 1.0.0
description:
  - Joins the hosts' results of M(gpugate.host.gpu_info) into one report.
  - A host that was unreachable, or whose task failed, is V(unknown) and does not fail the filter.
author: [gpugate contributors]
notes:
  - The result holds other people's text. Use it where it is computed, or through C(vars). Before ansible-core 2.19,
    a copy made with M(ansible.builtin.set_fact) can be templated again.
options:
  _input:
    description: Each host's name, with its registered result of M(gpugate.host.gpu_info).
    type: dict
    required: true
"""

EXAMPLES = r"""
- name: Look at the host
  gpugate.host.gpu_info:
  register: info

- name: Show who has what
  ansible.builtin.debug:
    msg: "{{ ({inventory_hostname: info} | gpugate.host.gpu_report).text }}"
"""

RETURN = r"""
_value:
  description: The report, in four forms.
  type: dict
  contains:
    document:
      description:
        - Has C(format), C(generated_at), C(hosts) and C(card_hours).
        - Each host has a C(name), a C(state) of V(ok), V(problems) or V(unknown), and what the module returns.
      type: dict
    text:
      description: One table of all cards, then the problems and the accounts that can bypass the gate.
      type: str
    csv:
      description: The card-hours, with a row for each host, repo and account.
      type: str
      version_added: 2.0.0
    page:
      description: What the template of the HTML page is filled from. Its layout can change in any release.
      type: dict
"""

from collections.abc import Callable, Mapping
from typing import Any

from ansible.errors import AnsibleFilterError

from ..module_utils._base.times import utc_now
from ..plugin_utils.report.document import build_document
from ..plugin_utils.report.page import as_page
from ..plugin_utils.report.table import as_text
from ..plugin_utils.report.use import as_csv


def gpu_report(results: object) -> dict[str, Any]:
    if not (isinstance(results, Mapping) and all(isinstance(result, Mapping) for result in results.values())):
        raise AnsibleFilterError("gpu_report takes a dictionary of each host's name and its result of gpu_info.")
    document = build_document(results, utc_now())
    return {"document": document, "text": as_text(document), "csv": as_csv(document), "page": as_page(document)}


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {"gpu_report": gpu_report}
