---
host_tags: [preflight, packages, cards, repos, grants]
# The steps that change what gpugate has on a host, and those of them that this run takes.
host_changes: [cards, repos, grants]
host_chosen_changes: "{{ host_changes | select('in', host_steps) | list }}"
host_shipment: >-
  {{ (['gate', 'agent', 'shared-directories'] if 'repos' in host_steps else [])
     + (['refresher'] if 'cards' in host_steps else []) }}
