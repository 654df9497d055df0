"""Private. Front ends translate other formats into graphs."""
