"""The simulated lab that `serve --demo` opens."""
