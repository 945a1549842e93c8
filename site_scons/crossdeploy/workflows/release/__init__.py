"""What a release is put through beyond its build."""
