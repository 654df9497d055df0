"""Private. What every layer shares: dtypes and errors."""
