from crossface.cli import main

main()
