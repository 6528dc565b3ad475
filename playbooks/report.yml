---
# Who has which GPU, on every host. It changes nothing on them. docs/variables.md lists the variables.
- name: Report who has which GPU
  # With localhost in the play, there is a report even where the group is empty.
  hosts: gpu_hosts:localhost
  become: true
  gather_facts: false
  vars:
    _hosts: "{{ ansible_play_hosts_all | select('in', groups.gpu_hosts | default([])) }}"
  tasks:
    - name: Look at each host
      gpugate.host.gpu_info:
        # Not the variable's default, since the host knows the path that it was set up with.
        inventory_path: "{{ gpugate_inventory_path | default(none) }}"
        detect: true
      register: _gpu_info
      when: inventory_hostname in _hosts
      # A hung driver can block even a read of /proc, and one host must not hold up the report.
      timeout: 180
      ignore_errors: true
      ignore_unreachable: true

    - name: Report from the controller # noqa: run-once[task]
      run_once: true
      delegate_to: localhost
      connection: local
      vars:
        # As a variable, because an inventory's ansible_become outranks the keyword.
        ansible_become: false
        ansible_python_interpreter: "{{ ansible_playbook_python }}"
        _report: "{{ dict(_hosts | zip(_hosts | map('extract', hostvars, '_gpu_info'))) | gpugate.host.gpu_report }}"
        _given: "{{ lookup('gpugate.host.variables', 'report') }}"
        _json_file: "{{ _given.report_json or '' }}"
        _html_file: "{{ _given.report_html or '' }}"
      block:
        - name: Show the report
          ansible.builtin.debug:
            msg: "{{ _report.text | gpugate.host.readable }}"

        - name: Check the names of the files
          ansible.builtin.assert:
            that:
              - _json_file is string and _html_file is string
              - _json_file == '' or _json_file != _html_file
            fail_msg: Set gpugate_report_json and gpugate_report_html each to a file name of its own, or leave them out.
            quiet: true

        # Without realpath, a relative name would land beside this playbook.
        # Neither file counts as a change, which the recap would blame on the first host.
        - name: Write the JSON file
          ansible.builtin.copy:
            content: "{{ _report.document | to_nice_json(indent=2) }}"
            dest: "{{ _json_file | trim | expanduser | realpath }}"
            mode: "0644"
          when: _json_file != ''
          changed_when: false

        - name: Write the HTML page
          ansible.builtin.template:
            src: report.html.j2
            dest: "{{ _html_file | trim | expanduser | realpath }}"
            mode: "0644"
          vars:
            page: "{{ _report.page }}"
          when: _html_file != ''
          changed_when: false
