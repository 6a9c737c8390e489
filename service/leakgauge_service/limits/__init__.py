"""Who may call, and how much: keys, rates and quotas."""
