"""`python -m whichgpu`."""

from whichgpu.cli import main

if __name__ == "__main__":
    main()
