# Copyright (c) the gpugate contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from ..plugin_utils.progress import WithProgress


class ActionModule(WithProgress):
    """Shows the progress of a long read."""
