import secrets

import pytest


@pytest.fixture(autouse=True, scope="session")
def _own_token():
    """Ray would otherwise read or create the user's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
        patch.delenv("RAY_ADDRESS", raising=False)
        yield
