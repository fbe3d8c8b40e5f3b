"""Empty databases for a library."""

import secrets

import psycopg
import pytest

from tests.support import services


@pytest.fixture(scope="session")
def postgres():
    with services.postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def storage(request, tmp_path):
    """The settings of an empty library."""
    if request.param == "sqlite":
        return {"data_dir": tmp_path / "data"}
    url, name = request.getfixturevalue("postgres").url, f"test_{secrets.token_hex(4)}"
    with psycopg.connect(f"{url}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return {"data_dir": tmp_path / "data", "database_url": f"{url}/{name}"}
