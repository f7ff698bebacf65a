site_name: omics-pymc
strict: true
use_directory_urls: false  # so that the pages also work straight from the folder

theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from another host
  navigation_depth: 2

extra_css: [tables.css]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_source: false

nav:
  - index.md
  - Abundance: [abundance.md, abundance-model.md]
  - Correlation: [copula.md, copula-model.md, screening.md, modules.md]
  - Use: [input.md, commands.md, plots.md, sampling.md, saved-fits.md, r-users.md]
  - Evidence: [validation.md, performance.md, copula-validation.md]
  - Develop: [extending.md, api.md, copula-api.md, architecture.md]
  - credits.md
