"""The only internal names that the describer uses. When one moves, change its line here."""

from unittest.mock import Mock

from seasoned.core.configuration import load_settings
from seasoned.core.plugins import AGENTS, ENVIRONMENTS, MEMORIES
from seasoned.gateway.mcp_server import make_server
from seasoned.service.metrics import LedgerFigures, ServiceFigures, StoreFigures
from seasoned_deploy.cli.app import app
from seasoned_deploy.service.api import make_api


def settings_from_environment():
    return load_settings()


def built_in_plugins():
    """For each setting that chooses a plug-in, its short names and their `module:Class`."""
    return {"env": ENVIRONMENTS, "agent": AGENTS, "memory": MEMORIES}


def typer_app():
    return app


def http_app():
    return make_api(Mock(), "")


def mcp_server():
    return make_server(Mock(), Mock())


def metric_families():
    return [*ServiceFigures().collect(), *LedgerFigures().collect(), *StoreFigures().collect()]
