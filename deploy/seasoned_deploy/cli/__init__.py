"""The `seasoned` command. Commands import what they need when they run, so help answers at once."""

from seasoned_deploy.cli import interrupts


def main() -> None:
    interrupts.install()

    from seasoned_deploy.cli.app import run_app

    run_app()
