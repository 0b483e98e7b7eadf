"""Running pretrained networks, whose weights stay as they are, quickly."""
