---
host_chosen_so_far: >-
  {{ host_chosen | mandatory('Skipping the tag always would skip the checks of gpugate, so nothing was done. Run without that.') }}
# The steps that change what gpugate has on a host, and those of them that this run takes.
host_changes: [cards, repos, grants]
host_chosen_changes: "{{ host_changes | select('in', host_steps) | list }}"
host_programs: "{{ (['gate', 'agent'] if 'repos' in host_steps else []) + (['refresher'] if 'cards' in host_steps else []) }}"
