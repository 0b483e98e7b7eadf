"""PAMD: its network, and the losses by which its student learns from its teacher."""
