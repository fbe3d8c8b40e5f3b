"""The networks in PyTorch, and the checkpoint that holds them."""
