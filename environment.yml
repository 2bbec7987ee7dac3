# From the project's directory: conda env create -f environment.yml
name: cloning
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - pip
  - pip:
      - -e .[eventlet]  # the package, with eventlet for `drive.py --server eventlet`
