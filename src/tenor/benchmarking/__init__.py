"""`tenor benchmark`: plans, their runs, and the tables and plots that come of them."""
