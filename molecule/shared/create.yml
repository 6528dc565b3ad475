---
- name: Create
  hosts: localhost
  gather_facts: false
  vars:
    platform: "{{ molecule_yml.platforms[0] }}"
  tasks:
    - name: Boot a lab host
      ansible.builtin.command:
        argv: ["{{ ansible_playbook_python }}", -m, lab, up, "{{ platform.name }}", --hardware, "{{ platform.hardware }}"]
        chdir: "{{ playbook_dir }}/.."
      changed_when: true
      register: booted

    - name: Add it to Molecule's inventory
      ansible.builtin.copy:
        content: "{{ booted.stdout }}"
        dest: "{{ molecule_ephemeral_directory }}/inventory/lab.yml"
        mode: "0600"
