"""`python -m deltos`. Hermes also runs this file on loading the plugin, to no effect."""

if __name__ == "__main__":
    from .interfaces.cli.main import main

    raise SystemExit(main())
