"""The prediction methods. `base.py` defines their interface, and `registry.py` lists them."""
