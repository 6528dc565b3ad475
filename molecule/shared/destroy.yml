---
- name: Destroy
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Remove the lab host
      ansible.builtin.command:
        argv: ["{{ ansible_playbook_python }}", -m, lab, down, "{{ molecule_yml.platforms[0].name }}"]
        chdir: "{{ playbook_dir }}/.."
      changed_when: true
