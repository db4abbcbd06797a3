#!/usr/bin/env python3
from biocloud.cli import main

if __name__ == "__main__":
    main()
