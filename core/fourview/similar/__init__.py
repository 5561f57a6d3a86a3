"""Find the indexed breasts that look most like a given one."""
