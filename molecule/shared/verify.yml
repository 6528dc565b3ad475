---
- name: Verify
  hosts: gpu_hosts
  gather_facts: false
  environment:
    DOCKER_HOST: unix:///run/gpugate/team.sock
  tasks:
    - name: Read the inventory
      ansible.builtin.slurp:
        src: /etc/rediacc/gpu/inventory.json
      register: recorded

    - name: Check the inventory
      vars:
        found: "{{ recorded.content | b64decode | from_json }}"
      ansible.builtin.assert:
        that:
          - found.platform == expected.platform
          - found.gpus | map(attribute='vendor') | list == expected.vendors
          - found.gpus | rejectattr('state', 'eq', 'ok') | list == []
          - found.cdi_devices == expected.cdi_devices
          - found.problems == []
        fail_msg: "{{ found | to_nice_yaml }}"
        quiet: true

    - name: Give the repo an image
      ansible.builtin.command: docker import /opt/lab/busybox.tar busybox
      changed_when: true

    # Opening a simulated node fails with ENXIO once the file's mode and the kernel's fence have let the process by.
    - name: Open the nodes of a granted device, as a user who is in no group
      ansible.builtin.command: docker run --rm --user 1000 --device {{ item.key }} busybox cat {{ item.value | join(' ') }}
      loop: "{{ expected.granted | dict2items }}"
      register: opened
      changed_when: false
      failed_when: opened.stderr.count('No such device or address') != item.value | length

    - name: Run a container that asks for no device, and sees none
      ansible.builtin.command: docker run --rm busybox ls /dev
      register: plain
      changed_when: false
      failed_when: "'null' not in plain.stdout_lines or plain.stdout is search('nvidia|dri|kfd|dxg')"

    - name: Ask for a device that is not granted
      ansible.builtin.command: docker run --rm --device {{ expected.refused.device }} busybox true
      register: refused
      changed_when: false
      failed_when: "refused.rc == 0 or 'gpugate: ' not in refused.stderr or expected.refused.says not in refused.stderr"

    - name: List the host
      ansible.builtin.command: gpugate list
      register: listed
      changed_when: false
      failed_when: ([expected.platform] + expected.cdi_devices) | reject('in', listed.stdout) | list != []

    - name: Revoke every grant
      gpugate.host.cdi_grant:
        repos:
          - name: team

    - name: Ask for a revoked device
      ansible.builtin.command: docker run --rm --device {{ item }} busybox true
      loop: "{{ expected.granted | list }}"
      register: revoked
      changed_when: false
      failed_when: "revoked.rc == 0 or 'gpugate: ' not in revoked.stderr"
