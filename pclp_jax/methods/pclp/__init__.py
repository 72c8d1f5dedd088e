"""PCLP, with its adversary (`method`) and in closed form (`direct`)."""
