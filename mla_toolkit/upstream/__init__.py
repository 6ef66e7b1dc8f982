"""Every patch of mlagents, torch or grpcio, and every use of their private names."""
