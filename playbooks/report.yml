---
# Who has which GPU, on every host. It changes nothing on them. docs/reference/variables.md lists the variables.
- name: Report who has which GPU
  # With localhost in the play, there is a report even where the group is empty.
  hosts: gpu_hosts:localhost
  become: true
  gather_facts: false
  vars:
    _hosts: "{{ ansible_play_hosts_all | select('in', groups.gpu_hosts | default([])) }}"
  tasks:
    # Once, so that every host adds up the same span, and a mistake is told before any host is asked.
    - name: Read what is asked for # noqa: run-once[task]
      ansible.builtin.set_fact:
        _request: "{{ lookup('gpugate.host.variables', 'report') | gpugate.host.report_request }}"
      run_once: true

    - name: Look at each host
      gpugate.host.gpu_info:
        # Not the variable's default, since the host knows the path that it was set up with.
        inventory_path: "{{ gpugate_inventory_path | default(none) }}"
        detect: true
        since: "{{ _request.since }}"
        until: "{{ _request.until }}" # noqa: jinja[spacing]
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
      block:
        - name: Show the report
          ansible.builtin.debug:
            msg: "{{ _report.text | gpugate.host.readable }}"

        # No file counts as a change, which the recap would blame on the first host.
        - name: Write the JSON file
          ansible.builtin.copy:
            content: "{{ _report.document | to_nice_json(indent=2) }}"
            dest: "{{ _request.json }}"
            mode: "0600"
          when: _request.json is not none
          changed_when: false

        - name: Write the CSV file
          ansible.builtin.copy:
            content: "{{ _report.csv }}"
            dest: "{{ _request.csv }}"
            mode: "0600"
          when: _request.csv is not none
          changed_when: false

        - name: Write the HTML page
          ansible.builtin.template:
            src: report.html.j2
            dest: "{{ _request.html }}"
            mode: "0600"
          vars:
            page: "{{ _report.page }}"
          when: _request.html is not none
          changed_when: false
