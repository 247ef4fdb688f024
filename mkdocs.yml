site_name: ctensor
site_dir: build/site
strict: true
use_directory_urls: false # so that the pages also open from the disk
theme:
  name: readthedocs
  highlightjs: false # it would be fetched from another site
hooks: [tools/site_pages.py]
extra_css: [site.css]
markdown_extensions:
  - toc: { permalink: true }
validation: { omitted_files: warn, unrecognized_links: warn, anchors: warn }
nav:
  - Start: [index.md, tutorial.md, install.md, examples/index.md, release-notes.md]
  - Jobs: [scatter.md, summation.md, streams.md, grids.md, histograms.md, group-by.md, cubes.md, xarray.md, sparse.md, graphs.md, torch-scatter.md]
  - Tensors: [tensors.md, indexing.md, math.md, files.md, other-arrays.md, coming-from.md, array-api.md]
  - Hardware: [threads.md, cuda.md, dask.md, benchmarks.md]
  - Reference: [api.md, architecture.md, contributing.md]
not_in_nav: /examples/*
