"""The SQLite file that holds beliefs, and everything that must be committed with them."""
