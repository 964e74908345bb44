"""Many fits of one model: the search for its size and ridge, and the bootstrap."""
