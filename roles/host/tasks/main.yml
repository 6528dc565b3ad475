---
# A tag only chooses a step. The checks and all that changes the host share one tag, so no run gets one without the other.
- name: Start with no step chosen
  ansible.builtin.set_fact:
    host_chosen: []
  tags: always

- name: Choose to check the declaration and the host, as every other step does first
  ansible.builtin.set_fact:
    host_chosen: "{{ host_chosen_so_far + ['preflight'] }}"
  tags: preflight

- name: Choose to install Docker, NVIDIA's toolkit and what else is missing
  ansible.builtin.set_fact:
    host_chosen: "{{ host_chosen_so_far + ['packages'] }}"
  tags: packages

- name: Choose to publish the cards as CDI names
  ansible.builtin.set_fact:
    host_chosen: "{{ host_chosen_so_far + ['cards'] }}"
  tags: cards

- name: Choose to set up the repos
  ansible.builtin.set_fact:
    host_chosen: "{{ host_chosen_so_far + ['repos'] }}"
  tags: repos

- name: Choose to apply the grants, the pool and the drains
  ansible.builtin.set_fact:
    host_chosen: "{{ host_chosen_so_far + ['grants'] }}"
  tags: grants

- name: Take the chosen steps
  ansible.builtin.include_tasks:
    file: steps.yml
    apply:
      tags: always
  vars:
    host_steps: "{{ host_chosen }}"
  when: host_chosen | length > 0
  tags: always
