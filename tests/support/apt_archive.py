"""A small signed Debian archive in a folder, made with dpkg-deb and GnuPG."""

import hashlib
import subprocess
from pathlib import Path


class AptArchive:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.root = self.folder / "archive"
        (self.root / "pool").mkdir(parents=True)
        (self.folder / "gnupg").mkdir(mode=0o700)
        self.keyring = self.new_key("archive")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        subprocess.run(["gpgconf", "--homedir", self.folder / "gnupg", "--kill", "all"], check=True)

    def _gpg(self, *words):
        argv = ["gpg", "--homedir", self.folder / "gnupg", "--batch", "--yes", "--passphrase", "", *words]
        subprocess.run(argv, check=True, capture_output=True)

    def new_key(self, name):
        self._gpg("--quick-generate-key", f"{name}@example.org", "ed25519", "sign", "never")
        self._gpg("--armor", "--output", self.folder / f"{name}.key", "--export", f"{name}@example.org")
        return self.folder / f"{name}.key"

    def add(self, name, version="1.0", files=None, links=None, control="", scripts=None):
        """`files` and `scripts` map names to texts or bytes, and `links` to targets."""
        tree = self.folder / f"{name}-{version}"
        fields = (
            f"Package: {name}\nVersion: {version}\nArchitecture: arm64\nMaintainer: none\nDescription: test\n"
        )
        scripts = {f"DEBIAN/{part}": text for part, text in (scripts or {}).items()}
        for place, content in {"DEBIAN/control": fields + control, **scripts, **(files or {})}.items():
            (tree / place).parent.mkdir(parents=True, exist_ok=True)
            (tree / place).write_bytes(content if isinstance(content, bytes) else content.encode())
        for place, target in (links or {}).items():
            (tree / place).parent.mkdir(parents=True, exist_ok=True)
            (tree / place).symlink_to(target)
        deb = self.root / f"pool/{name}_{version}_arm64.deb"
        subprocess.run(
            ["dpkg-deb", "--nocheck", "-Zgzip", "--build", tree, deb], check=True, capture_output=True
        )
        return deb

    def publish(self):
        entries = []
        for deb in sorted(self.root.glob("pool/*.deb")):
            fields = subprocess.check_output(["dpkg-deb", "--field", deb], text=True)
            digest = hashlib.sha256(deb.read_bytes()).hexdigest()
            entries.append(
                f"{fields}Filename: pool/{deb.name}\nSize: {deb.stat().st_size}\nSHA256: {digest}\n"
            )
        suite, index = self.root / "dists/stable", "\n".join(entries).encode()
        (suite / "main/binary-arm64").mkdir(parents=True, exist_ok=True)
        (suite / "main/binary-arm64/Packages").write_bytes(index)
        (self.folder / "Release").write_text(
            "Suite: stable\nDate: Sat, 01 Jan 2000 00:00:00 UTC\nArchitectures: arm64\nComponents: main\n"
            f"SHA256:\n {hashlib.sha256(index).hexdigest()} {len(index)} main/binary-arm64/Packages\n"
        )
        signer = ["--local-user", "archive@example.org", "--digest-algo", "SHA256"]
        self._gpg(*signer, "--output", suite / "InRelease", "--clearsign", self.folder / "Release")
