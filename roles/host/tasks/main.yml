---
# A tag only chooses a step. The checks and all that changes the host share one tag, so no run gets one without the other.
- name: Make sure that the tags leave the checks in
  ansible.builtin.fail:
    msg: --skip-tags always would skip the checks of gpugate, so nothing was done. Run without it.
  when: "'always' in ansible_skip_tags"
  # As in host_tags. They stand here for --list-tags.
  tags: [preflight, packages, cards, repos, grants]

- name: Choose the steps that --tags names
  ansible.builtin.set_fact:
    host_chosen: "{{ host_tags if 'tagged' in ansible_run_tags else host_tags | select('in', ansible_run_tags) | list }}"
  tags: always

# This runs where there is no --tags, or where that names a tag of the whole role.
- name: Choose all steps
  ansible.builtin.set_fact:
    host_chosen: "{{ host_tags }}"

- name: Take the chosen steps
  ansible.builtin.import_tasks: steps.yml
  vars:
    host_steps: "{{ host_chosen | reject('in', ansible_skip_tags) | list }}"
  when: host_steps | length > 0
  tags: always
