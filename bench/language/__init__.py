"""Language models as their exporters leave them, and the peers that run them."""
