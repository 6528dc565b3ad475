---
# Will these images run on these hosts, and why are they so large? docs/reference/variables.md lists the variables.
- name: Judge images against the hosts' drivers
  # With localhost in the play, there is a report even where the group is empty.
  hosts: gpu_hosts:localhost
  gather_facts: false
  vars:
    _hosts: "{{ ansible_play_hosts_all | select('in', groups.gpu_hosts | default([])) }}"
    _given: "{{ lookup('gpugate.host.variables', 'images') }}"
    _listed: "{{ _given.images or [] }}"
    _images: "{{ (_listed | replace(',', ' ') | split) if _listed is string else _listed }}"
    _names: "{{ _images | map('trim') | unique(case_sensitive=true) }}"
    _driver: "{{ _given.images_driver }}"
    _repo: "{{ _given.images_repo or '' }}"
    _json_file: "{{ _given.images_json or '' }}"
    _fail: "{{ _given.images_fail }}"
    _failing_verdicts:
      "false": []
      "true": [incompatible]
      strict: [incompatible, gpu_unused, unknown, ptx_only]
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
        - name: gpugate_images_driver
          holds: >-
            {{ _driver | default('', true) | string != '' or
               not (_given.images_brand or _given.images_compute_capability or _given.images_cuda_version) }}
          otherwise: A brand, compute capability or CUDA version goes with a driver. Set gpugate_images_driver too.
        - name: gpugate_images_repo
          holds: "{{ _repo == '' or _hosts | length > 0 }}"
          otherwise: gpugate_images_repo needs a host in gpu_hosts to read the repo's images on.
        - name: gpugate_images_json
          holds: "{{ _json_file is string }}"
          otherwise: Set gpugate_images_json to a file name, or leave it out.
      loop_control:
        label: "{{ item.name }}"
      run_once: true

    - name: Read each host's inventory
      ansible.builtin.slurp:
        src: "{{ _given.inventory_path }}"
      register: _inventory
      when: inventory_hostname in _hosts
      failed_when: false
      ignore_unreachable: true

    - name: Collect the hosts' cards # noqa: run-once[task]
      ansible.builtin.set_fact:
        _fleet: >-
          {{ dict(_hosts | zip(_hosts | map('extract', hostvars, '_inventory')))
             | gpugate.host.gpu_fleet(
                 driver=_driver,
                 cuda_version=_given.images_cuda_version,
                 brand=_given.images_brand,
                 compute_capability=_given.images_compute_capability) }}
      run_once: true

    - name: Read each image in the repo's daemon, on the first host # noqa: run-once[task]
      gpugate.host.image_layers_info:
        image: "{{ item }}"
        repo: "{{ _repo }}"
        read_layers: "{{ _given.images_read_layers }}"
        inventories: "{{ _fleet.values() | list }}"
      loop: "{{ _names if _repo else [] }}"
      register: _read_in_repo
      delegate_to: "{{ _hosts | first | default('localhost') }}"
      become: true
      run_once: true
      failed_when: false
      ignore_unreachable: true

    - name: Report from the controller # noqa: run-once[task]
      run_once: true
      delegate_to: localhost
      connection: local
      vars:
        # As a variable, because an inventory's ansible_become outranks the keyword.
        ansible_become: false
        ansible_python_interpreter: "{{ ansible_playbook_python }}"
      block:
        - name: Read each image once
          gpugate.host.image_layers_info:
            image: "{{ item }}"
            platform: "{{ _given.images_platform | default(omit, true) }}"
            read_layers: "{{ _given.images_read_layers }}"
            tls: "{{ omit if _given.images_tls is none else _given.images_tls }}"
            ca_path: "{{ _given.images_ca_path | default(omit, true) }}"
            inventories: "{{ _fleet.values() | list }}"
          loop: "{{ [] if _repo else _names }}"
          register: _read
          failed_when: false

        - name: Judge each image for each host
          ansible.builtin.set_fact:
            _report: "{{ (_read_in_repo if _repo else _read).results | gpugate.host.image_report(_fleet) }}"

        - name: Show the report
          ansible.builtin.debug:
            msg: "{{ _report.text | gpugate.host.readable }}"

        # Without realpath, a relative name would land beside this playbook.
        - name: Write the JSON file
          ansible.builtin.copy:
            content: "{{ _report.document | to_nice_json(indent=2) }}"
            dest: "{{ _json_file | trim | expanduser | realpath }}"
            mode: "0644"
          when: _json_file != ''
          changed_when: false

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
