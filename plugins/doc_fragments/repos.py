# Copyright (c) the gpugate contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  repos:
    description:
      - Every repo of the host, as a list.
      - Each has a C(name), and may have C(users), C(ports), C(read_only_paths), C(limits), C(grants) and C(fork_of).
      - C(groups) adds the people of Unix groups to C(users). C(writable_paths) lists folders that containers may write.
      - In both lists of paths, V(~) is the calling member's own home.
      - C(stock_flags) and C(docker_socket) say what else its gate takes.
      - With C(pool), it may hold that many C(cards) of the host's pool at once.
      - A grant is a CDI name, or has a C(device) and may have C(exclusive) and C(until).
    type: raw
"""
