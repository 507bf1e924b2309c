"""The example adapter has no set-ups beside the shared ones."""
