"""Every patch of mlagents, and every use of its private names."""
