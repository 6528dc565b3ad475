---
driver_is_cancelled: "{{ gpugate_driver_cancel | default(false) | string | trim | lower in ['true', 'yes', 'on', 'y', '1'] }}"
