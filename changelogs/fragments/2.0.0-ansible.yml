---
major_changes:
  - >-
    The role ``host`` does all that ``site.yml`` does, and has defaults and an argument spec. Both take the tags
    ``preflight``, ``packages``, ``cards``, ``repos`` and ``grants``.
minor_changes:
  - >-
    The collection works on ansible-core 2.16 and later. It needed 2.19.
