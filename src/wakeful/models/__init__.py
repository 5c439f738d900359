"""Request builders, stream decoders, the vendor table and prices."""
