"""What a server makes of its sources."""

from harness import FIXTURES, Server


def contents(*arguments, **options):
    with Server(*arguments, **options) as server:
        return {name: server.get(name).to_pydict() for name in server.names()}


def settings(tmp_path, path, options):
    (file := tmp_path / "s.toml").write_text(f'[[sources]]\nname = "d"\npath = "{FIXTURES / path}"\n{options}')
    return "--config", file
