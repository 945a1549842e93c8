"""A bundle's bill of materials, checked against CycloneDX's own schema."""

from pathlib import Path

from crossdeploy.core.files import read_json


def read_sbom(bundle):
    """Return the components by their names."""
    import cyclonedx.schema
    import jsonschema
    from referencing import Registry, Resource

    schemas, sbom = Path(cyclonedx.schema.__file__).with_name("_res"), read_json(bundle / "sbom.cdx.json")
    named = [(file.name, Resource.from_contents(read_json(file))) for file in schemas.glob("[sj]*.json")]
    named += [(f"http://cyclonedx.org/schema/{name}", resource) for name, resource in named]
    schema = read_json(schemas / "bom-1.6.SNAPSHOT.schema.json")
    jsonschema.Draft7Validator(schema, registry=Registry().with_resources(named)).validate(sbom)
    references = [part["bom-ref"] for part in (sbom["metadata"]["component"], *sbom["components"])]
    assert len(references) == len(set(references))
    assert {name for entry in sbom["dependencies"] for name in (entry["ref"], *entry["dependsOn"])} <= set(
        references
    )
    return {part["name"]: part for part in sbom["components"]}
