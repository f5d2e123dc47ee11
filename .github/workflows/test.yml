name: test
on: [push, pull_request]
jobs:
  test:
    runs-on: ubuntu-latest
    container: python:3.11-bookworm
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0}  # stored runs are tested against the released code
      - run: apt-get update -qq && apt-get install -y -qq chromium bart ismrmrd-tools dicom3tools
      - run: make test
