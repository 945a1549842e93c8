targets: [debian-arm64]
