"""The steps of playbooks/driver.yml. Each goes by what it finds, so running again resumes."""
