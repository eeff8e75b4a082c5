"""`hermes deltos ...`. Hermes imports this on every start, so it only hands over."""

import argparse


def register_cli(parser: argparse.ArgumentParser) -> None:
    # With no real prefix character, Hermes's parser passes on even `--db` and `--help`.
    parser.prefix_chars = "\0"
    parser.add_argument("deltos_arguments", nargs=argparse.REMAINDER, metavar="COMMAND ...")


def deltos_command(args: argparse.Namespace) -> None:
    from .interfaces.cli.main import main

    if code := main(args.deltos_arguments, prog="hermes deltos"):
        raise SystemExit(code)
