"""The experts of `auto`. Each is one file or package, and one line in `stack.EXPERTS`."""
