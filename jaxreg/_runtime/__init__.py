"""What all layers stand on: JAX's modes, compiled programs, threads, pytrees and messages."""
