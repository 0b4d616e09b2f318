from elbowroom.entry import main

main()
