site_name: sb3_hybrid
theme: readthedocs

nav:
  - index.md
  - own-env.md
  - preset.md
  - actions.md
  - constraints.md
  - entities.md
  - teams.md
  - other-envs.md
  - check.md
  - algorithms.md
  - on-policy.md
  - off-policy.md
  - cost-limits.md
  - explain-and-pretrain.md
  - evaluation.md
  - study.md
  - zoo.md
  - hub.md
  - onnx.md
  - tasks.md
  - results.md
  - speed.md
  - benchmark.md
  - api.md
  - development.md

# With --strict, a broken link or anchor fails the build
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: sphinx
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            heading_level: 3
            members: false
            merge_init_into_class: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
