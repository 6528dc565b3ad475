---
# Will these images run on these hosts, and why are they so large? docs/cuda.md lists the variables.
- name: Judge images against the hosts' drivers
  # With localhost in the play, there is a report even where the group is empty.
  hosts: gpu_hosts:localhost
  gather_facts: false
  vars:
    _hosts: "{{ ansible_play_hosts_all | select('in', groups.gpu_hosts | default([])) }}"
    _listed: "{{ gpugate_images | default([], true) }}"
    _images: "{{ (_listed | replace(',', ' ') | split) if _listed is string else _listed }}"
    _driver: "{{ gpugate_images_driver | default(none) }}"
    _fail: "{{ gpugate_images_fail | default(false) | string | trim | lower }}"
    _failing_verdicts:
      "false": []
      "no": []
      "true": [incompatible]
      "yes": [incompatible]
      strict: [incompatible, unknown]
  tasks:
    - name: Check the variables # noqa: run-once[task]
      ansible.builtin.assert:
        that: item.holds
        fail_msg: "{{ item.otherwise }}"
        quiet: true
      loop:
        - name: gpugate_images
          holds: >-
            {{ _images is sequence and _images is not mapping
               and _images | length > 0 and _images | reject('string') | length == 0 }}
          otherwise: Set gpugate_images to a list of image names, or pass -e gpugate_images=NAME,NAME.
        - name: gpugate_images_fail
          holds: "{{ _fail in _failing_verdicts }}"
          otherwise: Set gpugate_images_fail to true, false or strict.
      loop_control:
        label: "{{ item.name }}"
      run_once: true

    - name: Read each host's inventory
      ansible.builtin.slurp:
        src: "{{ gpugate_inventory_path | default('/etc/rediacc/gpu/inventory.json') }}"
      register: _inventory
      when: inventory_hostname in _hosts
      failed_when: false
      ignore_unreachable: true

    - name: Report from the controller # noqa: run-once[task]
      run_once: true
      delegate_to: localhost
      connection: local
      become: false
      vars:
        ansible_python_interpreter: "{{ ansible_playbook_python }}"
      block:
        - name: Collect the hosts' cards
          ansible.builtin.set_fact:
            _fleet: >-
              {{ dict(_hosts | zip(_hosts | map('extract', hostvars, '_inventory')))
                 | gpugate.host.gpu_fleet(
                     driver=_driver,
                     cuda_version=gpugate_images_cuda_version | default(none),
                     brand=gpugate_images_brand | default(none),
                     compute_capability=gpugate_images_compute_capability | default(none)) }}

        - name: Read each image once
          gpugate.host.image_layers_info:
            image: "{{ item }}"
            platform: "{{ gpugate_images_platform | default(omit) }}"
            tls: "{{ gpugate_images_tls | default(omit) }}"
            ca_path: "{{ gpugate_images_ca_path | default(omit) }}"
            inventories: "{{ _fleet.values() | list }}"
          loop: "{{ _images | map('trim') | unique(case_sensitive=true) }}"
          register: _read
          failed_when: false

        - name: Judge each image for each host
          ansible.builtin.set_fact:
            _report: "{{ _read.results | gpugate.host.image_report(_fleet) }}"

        - name: Show the report
          ansible.builtin.debug:
            msg: "{{ _report.text }}"

        - name: Fail where gpugate_images_fail asks for it
          ansible.builtin.fail:
            msg: "{{ _failures | join('; ') }}. The report above gives each cause and its cure."
          when:
            - _failing_verdicts[_fail] | length > 0
            - _failures | length > 0
          vars:
            _failures: "{{ _report.findings | selectattr('kind', 'in', _failing_kinds) | map(attribute='text') }}"
            # A supposed driver stands in for the hosts that are out of reach.
            _failing_kinds: "{{ _failing_verdicts[_fail] + ['unread_image', 'no_host'] + ([] if _driver else ['unread_host']) }}"
