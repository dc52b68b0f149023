"""`python -m neurorad` is the `neurorad` command."""

from neurorad.cli import main

if __name__ == "__main__":
    main()
