"""Start Elbowroom from a checkout or a bundle."""

from elbowroom.entry import main

if __name__ == "__main__":
    main()
