"""The public losses: the `Loss` class, the library's functions and modules, and `CustomLoss`."""
