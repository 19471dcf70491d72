"""What the generic tests share. Nothing here names an operator."""
