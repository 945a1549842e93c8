extends: rk3588  # the file of this name that ships
packages:
  - name: libjpeg-turbo
    cmake:
      url: https://github.com/libjpeg-turbo/libjpeg-turbo/archive/refs/tags/2.1.5.tar.gz
      sha256: 254f3642b04e309fee775123133c6464181addc150499561020312ec61c1bf7c
    options: {ENABLE_STATIC: "OFF", WITH_TURBOJPEG: "OFF"}
