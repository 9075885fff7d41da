from hdphmt.cli import main

main()
