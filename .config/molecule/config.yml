---
# What every scenario shares. A scenario's own molecule.yml names its hardware, its grants and what to expect.
prerun: false
driver:
  name: default
provisioner:
  name: ansible
  env:
    ANSIBLE_COLLECTIONS_PATH: ${MOLECULE_PROJECT_DIRECTORY}/collections
    ANSIBLE_PIPELINING: "true"
    ANSIBLE_CALLBACK_RESULT_FORMAT: yaml
    # See molecule/lab/caches.py.
    GPUGATE_LAB_CACHES: "on"
    ANSIBLE_CALLBACK_PLUGINS: ${MOLECULE_PROJECT_DIRECTORY}/molecule/lab/callbacks
    PYTHONPATH: ${MOLECULE_PROJECT_DIRECTORY}/molecule
  playbooks:
    create: ../shared/create.yml
    converge: ../../site.yml
    verify: ../shared/verify.yml
    destroy: ../shared/destroy.yml
  inventory:
    group_vars:
      all:
        gpugate_nvidia_toolkit_mirror: http://outside.test/toolkit
scenario:
  test_sequence: [create, converge, idempotence, verify, destroy]
