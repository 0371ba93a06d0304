# A new glibc, on which `make test-long` runs Stoker. The workflow's environment has the oldest.
# The programs run on both, as this machine's own may not.
channels: [conda-forge, nodefaults]
dependencies:
  - sysroot_linux-64=2.39
  - bash=5.2
  - coreutils=9
  - diffutils
  - findutils
  - grep
  - sed
  - tar
