"""The live service: broker to engine to store, and back to the broker."""
