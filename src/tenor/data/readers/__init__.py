"""Readers of users' files. `inputs.read_input` chooses among them."""
