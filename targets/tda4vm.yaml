description: Texas Instruments TDA4VM on Processor SDK Linux 9.1 or later
extends: linux-arm64
cpu: cortex-a72
libc: {kind: glibc, version: "2.35"}
page_size: 65536 # some SDK releases use 64 KB pages; what fits them fits 4 KB too
backends:
  tidl: {chip: am68pa}
