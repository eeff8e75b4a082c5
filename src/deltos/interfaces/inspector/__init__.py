"""The inspector: pages rendered on the server, which a little script makes nicer to use."""
