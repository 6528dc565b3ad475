---
title: gpugate.host
changes_file: changelog.yaml
changes_format: combined
changelog_nice_yaml: true
changelog_sort: version
notesdir: fragments
keep_fragments: false
ignore_other_fragment_extensions: true
output:
  - file: CHANGELOG.md
    format: md
  # Markdown has every punctuation mark escaped, so this one is for reading in a terminal.
  - file: CHANGELOG.rst
    format: rst
add_plugin_period: true
mention_ancestor: false
new_plugins_after_name: removed_features
prelude_section_name: release_summary
prelude_section_title: Release Summary
sanitize_changelog: true
trivial_section_name: trivial
use_fqcn: true
vcs: auto
sections:
  - [major_changes, Major Changes]
  - [breaking_changes, Breaking Changes / Porting Guide]
  - [minor_changes, Minor Changes]
  - [deprecated_features, Deprecated Features]
  - [removed_features, Removed Features (previously deprecated)]
  - [security_fixes, Security Fixes]
  - [bugfixes, Bugfixes]
  - [known_issues, Known Issues]
