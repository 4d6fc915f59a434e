"""Start a Ray instance on loopback, or connect to the user's cluster."""

import logging
import os
from importlib.util import find_spec
from typing import Any

from llm_mob_local.errors import UserError, summarize_error


def connect_to_ray(address: str | None) -> Any:
    """Return the initialized `ray` module. With `address=None`, start a local instance."""
    if find_spec("ray") is None:
        raise UserError("--workers needs the ray extra. Run `scripts/uv sync --extra ray`.")
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    # Under `uv run`, Ray would upload the working directory, with any data in it, to the cluster.
    os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"
    if address is None:  # bind to loopback only
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    from unittest.mock import patch

    import ray

    if ray.is_initialized():
        return ray
    options: dict[str, Any] = {} if address else {"include_dashboard": False}
    try:
        # The head's API server runs even with no dashboard, and queries the cloud providers'
        # metadata addresses even with usage statistics off. No option disables it.
        with patch("ray._private.node.Node.start_api_server"):
            # "local" ignores RAY_ADDRESS and any running cluster.
            ray.init(
                address or "local", logging_level=logging.ERROR, log_to_driver=False, **options
            )
    except ray.exceptions.AuthenticationError as error:
        raise UserError(
            f"Token authentication failed for the Ray cluster at {address or 'this machine'}. "
            "Copy ~/.ray/auth_token from the head node to this machine, or set RAY_AUTH_TOKEN to "
            "what `ray get-auth-token` prints there. RAY_AUTH_MODE must equal the cluster's."
        ) from error
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise UserError(
            f"Cannot reach Ray at {address or 'this machine'} ({summarize_error(error)}). "
            "Check --ray-address, and `ray status`."
        ) from error
    return ray
