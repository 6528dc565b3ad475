---
driver_is_cancelled: "{{ lookup('gpugate.host.variables', 'driver').driver_cancel }}"
