"""Which nn.Module the time went to."""
