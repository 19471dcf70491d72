"""Three small networks learn handwritten digits: first in Python, then in C++."""
