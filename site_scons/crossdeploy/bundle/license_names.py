"""Names the licences that a text states, by their SPDX identifiers where we know them."""

from __future__ import annotations

import re

from crossdeploy.provision.stanzas import read_stanzas

_GNU = ("AGPL-3.0", "GPL-1.0", "GPL-2.0", "GPL-3.0", "LGPL-2.0", "LGPL-2.1", "LGPL-3.0")
KNOWN = {
    *("Apache-2.0", "BSD-2-Clause", "BSD-3-Clause", "BSD-4-Clause", "BSL-1.0", "CC0-1.0", "curl", "FTL"),
    *("IJG", "ISC", "Libpng", "MIT", "MPL-1.1", "MPL-2.0", "OpenSSL", "Unlicense", "X11", "Zlib"),
    *(f"{name}{reach}" for name in _GNU for reach in ("", "-only", "-or-later")),
}
_SPELLINGS = {name.lower(): name for name in KNOWN} | {
    "expat": "MIT",
    "apache-2": "Apache-2.0",
    "cc0": "CC0-1.0",
}
# A pattern that only this licence's text has, once punctuation is gone. The first that is found counts.
_TEXTS = {
    # A GNU licence's text does not say whether later versions are allowed.
    "LGPL-2.1": "gnu lesser general public license version 2 1 february",
    "LGPL-3.0": "gnu lesser general public license version 3 29 june",
    "AGPL-3.0": "gnu affero general public license version 3 19 november",
    "GPL-2.0": "gnu general public license version 2 june",
    "GPL-3.0": "gnu general public license version 3 29 june",
    "Apache-2.0": "apache license version 2 0",
    "MPL-2.0": "mozilla public license version 2 0",
    "BSL-1.0": "boost software license version 1 0",
    "BSD-4-Clause": "redistribution and use in source and binary forms.{0,900}all advertising materials",
    "BSD-3-Clause": "redistribution and use in source and binary forms.{0,900}endorse or promote",
    "BSD-2-Clause": "redistribution and use in source and binary forms.{0,600}in binary form must reproduce",
    "MIT": "permission is hereby granted free of charge.{0,600}copyright notice and this permission notice",
    "ISC": "distribute this software for any purpose with or without fee is hereby granted provided",
    "Zlib": "origin of this software must not be misrepresented",
    "Unlicense": "free and unencumbered software released into the public domain",
}


def licenses_in(text: str) -> list[str]:
    """`text` is a licence file, or a Debian package's copyright file."""
    stanzas = [fields for fields in read_stanzas(text) if "files" in fields and "license" in fields]
    if text.lstrip().startswith("Format:") and stanzas:
        # The packaging's own files are not in any library.
        stated = [
            fields["license"] for fields in stanzas if not fields["files"].strip().startswith("debian/")
        ]
        return list(dict.fromkeys(map(spdx_name, filter(None, (each.partition("\n")[0] for each in stated)))))
    words = " ".join(re.findall(r"[a-z0-9]+", text.lower()))
    found = [name for name, pattern in _TEXTS.items() if re.search(pattern, words)][:1]
    referred = (re.sub(r"(GPL-\d)$", r"\1.0", name) for name in common_licenses(text))
    return list(dict.fromkeys([*referred, *found]))


def common_licenses(text: str) -> list[str]:
    """Return the texts in /usr/share/common-licenses that a Debian copyright file refers to."""
    return list(dict.fromkeys(re.findall(r"/usr/share/common-licenses/([\w.-]*\w)", text)))


def spdx_name(name: str) -> str:
    """Return SPDX's spelling of Debian's short names, such as GPL-2+. Others stay as they are."""

    def respelt(word: str) -> str:
        if gnu := re.fullmatch(r"([AL]?GPL-\d)(\.\d)?(\+?)", word):
            word = f"{gnu[1]}{gnu[2] or '.0'}-{'or-later' if gnu[3] else 'only'}"
        return word.upper() if word in ("or", "and") else _SPELLINGS.get(word.lower(), word)

    return " ".join(map(respelt, name.split()))
