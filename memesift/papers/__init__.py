"""The systems of the two papers. The registries find them by name, as they find plug-ins, so nothing imports them."""
