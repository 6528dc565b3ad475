---
- name: Take the host through the upgrade
  block:
    - name: Install and reboot
      when: driver_plan.must_reboot
      block:
        - name: Drain, and wait for the jobs
          ansible.builtin.import_tasks: drain.yml

        - name: Install the packages
          gpugate.host.nvidia_driver:
            step: install

        # A container with no card may have started while the modules were being built.
        - name: Wait for the jobs that have started since
          ansible.builtin.import_tasks: drain.yml

        # So may a new kernel have come.
        - name: Make sure that the kernel which boots next can load the driver
          gpugate.host.nvidia_driver:
            step: check_boot

        - name: Reboot
          ansible.builtin.reboot:
            msg: Rebooting for a new GPU driver.
            reboot_timeout: 1800

    - name: Regenerate the specs, and start a container on each card
      gpugate.host.nvidia_driver:
        step: verify

    - name: Lift the drain
      gpugate.host.nvidia_driver:
        step: lift

  rescue:
    - name: Stop the rollout
      ansible.builtin.fail:
        msg: |-
          {{ ansible_failed_result.msg | default('') | trim }}
          {{ inventory_hostname }} stays drained, and no further host was touched. Mend the cause and run this playbook again,
          which resumes. To go back, run it with the former gpugate_driver_version. To lift the drain and leave the host as
          it is, run it with -l {{ inventory_hostname }} -e gpugate_driver_cancel=true.
