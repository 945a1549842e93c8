"""What an AAR says about itself: Android's manifest, Prefab's files, and Maven's POM."""

from __future__ import annotations

import json
from collections.abc import Iterable
from xml.sax.saxutils import escape, quoteattr

GROUP = "crossdeploy"
# So that CMake's target is crossdeploy::runtime, as it is in a bundle.
PREFAB_PACKAGE = "crossdeploy"
PREFAB_MODULE = "prefab/modules/runtime"

_MANIFEST = """\
<?xml version="1.0" encoding="utf-8"?>
<manifest xmlns:android="http://schemas.android.com/apk/res/android" package="crossdeploy.runtime">
  <uses-sdk android:minSdkVersion="{api}" />
  <application>
{libraries}  </application>
</manifest>
"""
_POM = """\
<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>{group}</groupId>
  <artifactId>{artifact}</artifactId>
  <version>{version}</version>
  <packaging>aar</packaging>
</project>
"""


def android_manifest(api: int, vendor_libraries: Iterable[str]) -> str:
    """From Android 12, an app can load only those of the vendor's libraries that its manifest names."""
    lines = [
        f'    <uses-native-library android:name={quoteattr(name)} android:required="false" />\n'
        for name in sorted(vendor_libraries)
    ]
    return _MANIFEST.format(api=api, libraries="".join(lines))


def pom(artifact: str, version: str) -> str:
    return _POM.format(group=GROUP, artifact=escape(artifact), version=escape(version))


def prefab_package(version: str) -> str:
    return _json({"schema_version": 2, "name": PREFAB_PACKAGE, "version": version, "dependencies": []})


def prefab_module(library: str) -> str:
    return _json({"export_libraries": [], "library_name": library.removesuffix(".so")})


def prefab_abi(abi: str, api: int, ndk: int) -> str:
    # "none" is Prefab's word for a library whose C++ runtime is private, so any app can link to it.
    return _json({"abi": abi, "api": api, "ndk": ndk, "stl": "none", "static": False})


def _json(data: object) -> str:
    return json.dumps(data, indent=2) + "\n"
