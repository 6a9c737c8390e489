"""An audit of an owner's model on her own members and non-members."""
