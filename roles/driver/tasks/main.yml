---
- name: Make sure that the host runs this release
  ansible.builtin.import_role:
    name: gpugate.host.host
    tasks_from: current
    defaults_from: none

- name: Give up an upgrade, and lift its drain
  gpugate.host.nvidia_driver:
    step: lift
  when: driver_is_cancelled

- name: Upgrade the driver
  when: not driver_is_cancelled
  module_defaults:
    gpugate.host.nvidia_driver:
      variables: "{{ lookup('gpugate.host.variables', 'driver') }}"
  block:
    - name: Check the images in use, and choose the packages
      gpugate.host.nvidia_driver:
        step: plan
      register: driver_plan

    - name: Show the plan
      ansible.builtin.debug:
        msg: "{{ (inventory_hostname ~ ': ' ~ driver_plan.plan) | gpugate.host.readable }}"

    - name: Carry it out
      ansible.builtin.include_tasks: upgrade.yml
      when: driver_plan.is_due and not ansible_check_mode
