from wingrad.cli import main

main()
