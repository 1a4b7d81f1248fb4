"""A small inference engine on transformers. Start reading at `model`, then `engine`."""
