# Copyright (c) the gpugate contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options: {}
attributes:
  check_mode:
    description: Predicts its changes in check mode, and makes none.
    support: full
  diff_mode:
    description: Shows what changed, or would change, in diff mode.
    support: full
  idempotent:
    description: A second run with the same arguments changes nothing.
    support: full
"""

    INTERNAL = r"""
options: {}
notes:
  - This module is internal. It serves the collection's own roles and playbooks, and may change or go in any release.
"""

    INFO = r"""
options: {}
attributes:
  check_mode:
    description: Gives the same answer in check mode.
    support: full
  diff_mode:
    description: Changes nothing, so there is no difference to show.
    support: N/A
    details: This module only reads.
  idempotent:
    description: Never reports a change.
    support: full
"""
