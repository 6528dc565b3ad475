---
- name: Drain the host
  gpugate.host.nvidia_driver:
    step: drain
  register: driver_drain

- name: Wait for the jobs
  gpugate.host.nvidia_driver:
    step: wait
    deadline: "{{ driver_drain.deadline }}"
  register: driver_wait
  until: not driver_wait.is_waiting | default(false)
  retries: "{{ driver_drain.retries }}"
  delay: 1
