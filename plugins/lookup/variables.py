# Copyright (c) the gpugate contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: variables
short_description: Internal. Collect the gpugate variables that a role reads
version_added: 2.0.0
description:
  - This lookup is internal to the collection, and may change in any release.
  - Returns one dictionary, whose keys lack the prefix C(gpugate_). A variable with no value has its default.
  - A number is returned as the text that was typed, since YAML reads V(22:22) as 1342 and V(060) as 48.
author:
  - gpugate contributors (!UNKNOWN)
options:
  _terms:
    description: The roles, or other parts of playbooks, whose variables are wanted.
    type: list
    elements: str
    required: true
  secrets:
    description: Return only a list of the texts among them that may hold a password, for a module to keep out of logs.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Set up the repos
  gpugate.host.repos:
    variables: "{{ lookup('gpugate.host.variables', 'gate') }}"
    secrets: "{{ lookup('gpugate.host.variables', 'gate', secrets=true) }}"
"""

RETURN = r"""
_raw:
  description: The dictionary, or with O(secrets) the list.
  type: list
  elements: raw
"""

from collections.abc import Mapping
from typing import Any

from ansible.errors import AnsibleLookupError
from ansible.plugins.lookup import LookupBase

from ..module_utils._base.errors import GpugateError
from ..module_utils._declare.rows import Row
from ..module_utils._declare.settings import read_variable
from ..module_utils._declare.variables import variables_of
from ..plugin_utils.as_typed import DoubtfulValueError, as_typed


class LookupModule(LookupBase):  # type: ignore[misc,unused-ignore]
    def run(self, terms: list[str], variables: Mapping[str, Any] | None = None, **options: Any) -> list[Any]:
        wants_secrets, reader, typed = options.get("secrets", False), as_typed(self._loader, variables or {}), []
        for row in (row for row in variables_of(*terms).values() if row.is_secret or not wants_secrets):
            try:
                typed.append((row, reader.variable(row.variable, self._templar)))
            except DoubtfulValueError as error:
                raise AnsibleLookupError(f"{row.variable}: {error}") from None
        if wants_secrets:
            return [[text for _row, value in typed for text in _texts(value) if text]]
        try:
            return [{row.name: _passed(row, value) for row, value in typed}]
        except GpugateError as error:
            raise AnsibleLookupError(str(error)) from None


def _passed(row: Row, value: object) -> object:
    """Tasks act on switches and choices, so those are read here. The modules read the rest."""
    if row.kind.choices or row.kind.ansible_type == "bool":
        return read_variable(row.name, value)
    return row.typed_default if value in (None, "") else value


def _texts(value: object) -> list[str]:
    """Hiding the hosts in `no_proxy`, such as localhost, or the names of events would garble messages."""
    if isinstance(value, Mapping):
        secret = (item for key, item in value.items() if not str(key).lower().startswith(("no", "event")))
        return [text for item in secret for text in _texts(item)]
    return [text for item in value for text in _texts(item)] if isinstance(value, list) else [str(value or "").strip()]
