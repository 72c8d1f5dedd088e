"""Operations below the networks: the forms of convolution and attention, initialisation, and sharding."""
